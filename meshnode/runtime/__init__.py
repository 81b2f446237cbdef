"""Provides what every part of the node runs on: the outside world, retried jobs, and the owner's log and controls."""
