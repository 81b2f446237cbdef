"""Keeps this machine in its mesh: who the members are, and how each is reached."""
