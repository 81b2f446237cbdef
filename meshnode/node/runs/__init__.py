"""Keeps the name under which a node of an earlier release starts the watchdog."""
