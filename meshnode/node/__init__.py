"""The running node: its wiring, the daemon, and the two ways in, which are the control socket and MCP."""
