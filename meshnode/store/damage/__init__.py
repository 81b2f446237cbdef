"""Finds and repairs damage in the store. docs/troubleshooting.md says what a user sees."""
