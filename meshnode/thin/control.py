"""The client of the node's control socket. A connection makes one call: a line of JSON out, and a line back."""

from __future__ import annotations

import json
import os
import socket

from meshnode import __version__
from meshnode.errors import Refused
from meshnode.thin.home import Home

TYPE_CHECKING = False  # importing `typing` would cost every session memory
if TYPE_CHECKING:
    from typing import Any

LINE_BYTES = 2 * 2**20  # the longest text, with every character escaped
FLUSHED = b"flushed"  # tells the node that the mail in its answer has reached the reader, and so is read
MAYBE_SENT = "The message may have been taken first. Don't send it again unless `meshnode sent` lacks it."
NO_ANSWER = "The node doesn't answer. Try `meshnode down`, then `meshnode up`."
_SOCKET_PATH_BYTES = 100  # the system's limit is 104 or 108
_OPEN_FILES = "/proc/self/fd"


class Connection:
    """One connection to a running node. Closing it cancels the call that it has made."""

    def __init__(self, home: Home, *, waits: bool = True) -> None:
        """Connect. If a frozen node's backlog is full this blocks, or with `waits` off raises `Refused`."""
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.setblocking(waits)
        try:
            _connect(self.socket, home.socket)
        except OSError as error:
            self.socket.close()
            if isinstance(error, BlockingIOError):
                raise Refused("no_answer", NO_ANSWER) from error
            if isinstance(error, FileNotFoundError | ConnectionError | NotADirectoryError):
                raise Refused("not_running", "The node is not running. Start it with `meshnode up`.") from error
            raise
        self.lines = self.socket.makefile("rb")

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.lines.close()
        self.socket.close()

    def call(self, call: str, timeout: float | None, **arguments: object) -> dict[str, Any]:
        """Make the call and return its result. Raise `Refused` if the node refuses, stops or is too slow."""
        self.socket.settimeout(timeout)
        try:
            self.send_line(encode_call(call, arguments))
            line = self.lines.readline()
        except TimeoutError as error:
            raise Refused("no_answer", NO_ANSWER) from error
        except OSError:
            line = b""
        return decode_answer(line)

    def send_line(self, line: bytes) -> None:
        self.socket.sendall(line + b"\n")


def encode_call(call: str, arguments: dict[str, object]) -> bytes:
    """Return the line that makes a call, without its line break."""
    return json.dumps({"call": call, "version": __version__, **arguments}).encode()


def decode_answer(line: bytes) -> dict[str, Any]:
    """Return the result in the node's answer, or raise its refusal. A line that is cut short means it has stopped."""
    if not line.endswith(b"\n"):
        raise Refused("node_stopped", "The node stopped before it answered. Try again.")
    answer = json.loads(line)
    if "error" in answer:
        raise Refused(answer["error"]["reason"], answer["error"]["message"])
    result: dict[str, Any] = answer["result"]
    return result


def _connect(client: socket.socket, path: str) -> None:
    """Connect to a Unix socket, through a short alias of its folder if the path is too long for the system.

    Changing the working folder would also do, but would disturb the other threads of a program that uses the API.
    """
    folder, name = os.path.split(path)
    if len(os.fsencode(path)) < _SOCKET_PATH_BYTES:
        client.connect(path)
    elif os.path.isdir(_OPEN_FILES):
        opened = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            client.connect(f"{_OPEN_FILES}/{opened}/{name}")
        finally:
            os.close(opened)
    else:  # macOS has no /proc
        os.symlink(folder, alias := f"/tmp/meshnode-{os.urandom(12).hex()}")
        try:
            client.connect(f"{alias}/{name}")
        finally:
            os.unlink(alias)
