"""Runs `hosting.watchdog`. A node that is still running while its code is upgraded starts it by this name."""

import sys

from meshnode.hosting.watchdog import main

if __name__ == "__main__":
    main(*sys.argv[1:])
