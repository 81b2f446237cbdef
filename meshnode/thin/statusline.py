"""Prints meshnode's segment of a client's status line.

It never starts the node, and it leaves standard input to the user's own command.
"""

import os
import sys

from meshnode.errors import Refused
from meshnode.thin import hooks
from meshnode.thin.clients import status_line_conversation
from meshnode.thin.home import Home

_ANSWER_SECONDS = 0.5  # the user's own line waits for ours
_NOT_FOUND = 127  # the exit status that a shell gives for a missing program


def main(home: Home, *theirs: str) -> None:
    """Run the user's own command, if there is one, print its output and our segment, and exit with its status."""
    printed, status = _run(theirs[1:] if theirs[:1] == ("--",) else theirs)
    line = b" | ".join(filter(None, [printed.rstrip(b"\r\n"), segment(ask_node(home)).encode()]))
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()
    os._exit(status)  # tidying up takes milliseconds


def ask_node(home: Home) -> hooks.Json | None:
    """Return the node's report on this session, or None if the node doesn't answer."""
    try:
        return hooks.call(home, "glance", _ANSWER_SECONDS, pid=os.getpid(), conversation=status_line_conversation())
    except (Refused, OSError):
        return None


def segment(seen: hooks.Json | None) -> str:
    """Put the node's report into words, such as `api@desk, 2 unread, 1 held`."""
    if seen is None:
        return "meshnode is down"
    notes = {
        f"{seen['unread']} unread": seen["unread"],
        f"{seen['held']} held": seen["held"],
        "detached": seen["address"] and seen["attachment"] == "off",
        "paused": seen["paused"],
    }
    return ", ".join([seen["address"] or "meshnode", *(note for note, applies in notes.items() if applies)])


def _run(command: tuple[str, ...]) -> tuple[bytes, int]:
    """Run the user's command, and return what it printed and its exit status."""
    if not command:
        return b"", 0
    if len(command) == 1 and not os.path.exists(command[0]):  # a whole line, as a client's settings hold it
        command = ("/bin/sh", "-c", *command)
    import signal

    reader, writer = os.pipe()
    with open(reader, "rb") as output:
        try:
            to_us = [(os.POSIX_SPAWN_DUP2, writer, 1)]
            pid = os.posix_spawnp(command[0], command, os.environ, file_actions=to_us, setsigdef=[signal.SIGPIPE])
        except OSError as error:
            print(f"meshnode: {command[0]} can't be run: {error.strerror}.", file=sys.stderr)
            return b"", _NOT_FOUND
        finally:
            os.close(writer)
        printed = output.read()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return printed, status if status >= 0 else 128 - status
