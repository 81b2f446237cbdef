"""Runs the node for a login service, which restarts it unless the exit status is 0."""

import fcntl
import gc
import os
import sys

from meshnode.errors import Refused
from meshnode.thin.home import Home
from meshnode.thin.launch import take_lock


def main(home: Home) -> None:
    """Run the node in the foreground, unless it was stopped or has not been set up."""
    if os.path.exists(home.stopped) or not os.path.exists(home.settings):
        return
    home.make_folders()
    if take_lock(home) is None:
        # A session has started a node first. Wait for it to end, then start afresh, in case the code was upgraded.
        with open(home.lock) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
        os.execv(sys.executable, sys.orig_argv)
    gc.disable()  # until `daemon.run`: importing makes many objects and almost no garbage
    from meshnode.node import daemon

    try:
        daemon.run(home, on_ready=lambda: None)
    except Refused as refusal:
        sys.exit(str(refusal))


if __name__ == "__main__":
    main(Home(sys.argv[1]))
