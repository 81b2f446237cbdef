"""Takes a bare machine from a pasted line to `meshnode join`. This package imports nothing from `meshnode`."""
