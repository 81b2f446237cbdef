"""Exchanges mail with people outside the mesh: guests of a shared agent, and readers of a one-off link."""
