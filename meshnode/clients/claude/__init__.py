"""Claude Code. Its hooks are in `thin/claude_hooks.py`."""
