"""Claims are named locks. Each is decided by the one machine that its name gives, as in `test-db@desk`."""
