"""The checks that a running node makes of itself for `meshnode doctor`. Each failed check names its cure."""
