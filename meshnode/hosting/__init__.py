"""Runs: the sessions that mail starts when the owner has allowed it."""
