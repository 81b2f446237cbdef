"""Runs the command as `python -m meshnode.cli`, which the installed launcher does."""

from meshnode.cli.entry import main

main()
