"""The MCP server that each agent's pipe talks to."""
