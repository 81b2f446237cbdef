"""Codex. Its hook is in `thin/codex_hooks.py`."""
