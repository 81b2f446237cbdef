"""The `meshnode` command. Each section of `--help` is one module, which calls the Python API and prints the result."""
