"""The handler of every call that a command, a hook or an MCP tool can make of the node."""
