"""The agent clients, one package each: how to connect one, check it, and start it for mail."""
