"""A segment for a client's status line. It never starts the node, and leaves standard input to the user's command."""

from __future__ import annotations

import os
import sys

from meshnode.thin.control import Connection
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ANSWER_SECONDS = 0.5  # the user's own line waits for ours
_NOT_FOUND = 127  # as a shell has it


def main(home: Home, *theirs: str) -> None:
    """Ours goes at the end of what their command prints, and the exit status is that command's."""
    printed, status = _run(theirs[1:] if theirs[:1] == ("--",) else theirs)
    line = b" | ".join(filter(None, [printed.rstrip(b"\r\n"), segment(read_only(home)).encode()]))
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()
    os._exit(status)  # tidying up takes milliseconds


def read_only(home: Home) -> dict[str, Any] | None:
    """None if the node doesn't answer."""
    conversation = os.environ.get("CODEX_SESSION_ID") or os.environ.get("CLAUDE_CODE_SESSION_ID")
    try:
        with Connection(home, waits=False) as node:
            return node.call("glance", _ANSWER_SECONDS, pid=os.getpid(), conversation=conversation)
    except (Refused, OSError):
        return None


def segment(seen: dict[str, Any] | None) -> str:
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
