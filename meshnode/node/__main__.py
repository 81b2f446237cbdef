"""Starts the node in the background. `thin.launch` runs this as `python -m meshnode.node HOME`."""

import gc
import os
import sys

from meshnode.errors import Refused
from meshnode.thin.home import Home
from meshnode.thin.launch import take_lock


def _close_stderr() -> None:
    """Tell the starter that the node is ready. It reads our standard error until that is closed."""
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())


def main(home: Home) -> None:
    """Detach and run the node, unless another is running or `meshnode down` has stopped it."""
    # Leave the starter's process tree and terminal, so that the node outlives them.
    if os.fork():
        os._exit(0)
    os.setsid()
    os.closerange(3, 1024)
    home.make_folders()
    if take_lock(home) is None or os.path.exists(home.stopped):
        return
    gc.disable()  # until `daemon.run`: importing makes many objects and almost no garbage
    from meshnode.node import daemon  # here, so that a start that finds the lock taken ends quickly

    try:
        daemon.run(home, on_ready=_close_stderr)
    except Refused as refusal:
        sys.exit(str(refusal))


main(Home(sys.argv[1]))
