"""Runs a Codex window with a daemon of its own, which ends with it. `runs.launch_interactive` starts this module.

In the shared daemon a session has neither a name nor settings of its own, and without a daemon it can't be woken.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from meshnode.core import limits

_POLL_SECONDS = 0.05


def main(program: str, server: list[str], window: list[str]) -> int | str:
    """Start the daemon and then the window, each with its options. Return the window's exit status, or an error."""
    for ending in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as errors:
        socket = os.path.join(folder, "app")
        try:
            command = [program, "app-server", "--listen", f"unix://{socket}", *server]
            daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=errors, stderr=errors)
            deadline = time.monotonic() + limits.DAEMON_CALL
            while not os.path.exists(socket):
                if daemon.poll() is not None or time.monotonic() > deadline:
                    errors.seek(0)
                    return f"meshnode: Codex's app server did not start. {errors.read().strip()}"
                time.sleep(_POLL_SECONDS)
            return subprocess.Popen([program, "--remote", f"unix://{socket}", *window]).wait()
        finally:
            _end_children()


def _end_children() -> None:
    """End the daemon and all else that we started. Left to itself, the daemon would finish its turn unseen."""
    for ending in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(ending, signal.SIG_IGN)
    children = psutil.Process().children(recursive=True)
    for child in children:
        with suppress(psutil.Error):
            child.terminate()
    for child in psutil.wait_procs(children, limits.DAEMON_STOP)[1]:
        with suppress(psutil.Error):
            child.kill()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], **json.loads(sys.argv[2])))
