"""The programs that run once for each session or hook, started with `python -I -S` and the standard library alone.

Start-up time and memory are the budget here, so these modules do without `typing`, `pathlib` and `subprocess`.
"""
