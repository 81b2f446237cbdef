"""The ways to reach another machine. Each module here defines one `Transport`, and is found by `load_transports`."""
