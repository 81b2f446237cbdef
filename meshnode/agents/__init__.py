"""Tracks the agents on this machine: their mailboxes, their sessions, and what mail may reach and wake them."""
