"""`meshnode watch`: the live view of the mesh in a terminal, built with textual."""
