"""Gemini CLI. Its hook and its waiter are in `thin/gemini_hooks.py`."""
