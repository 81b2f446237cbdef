"""Calls to the node, which is started if need be."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from meshnode.cli.terminal import Report
from meshnode.core import limits
from meshnode.thin import clients
from meshnode.thin.control import FLUSHED, MAYBE_SENT, Connection
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home
from meshnode.thin.launch import connect_or_start

_NO_VERDICT = ("node_stopped", "no_answer", "stopped", "start_failed")
_BRIEFLY = 2  # seconds


def call(home: Home, name: str, **arguments: object) -> Report:
    with _connect(home) as node:
        return node.call(name, limits.CALL_TIMEOUT, **_caller(), **arguments)


def ask_briefly(home: Home, name: str, **arguments: object) -> Report | None:
    """For what a person can do without. It starts no node, and gives up on one that is slow."""
    try:
        with Connection(home, waits=False) as node:
            return node.call(name, _BRIEFLY, **_caller(), **arguments)
    except (Refused, OSError):
        return None


@contextmanager
def reading(home: Home, name: str, wait: float, **arguments: object) -> Iterator[Report]:
    """Mail in the answer counts as read only if the block ends well. The call is made again if the node restarts."""
    node, answer = _call_until_answered(home, name, time.monotonic() + wait, arguments)
    with node:
        yield answer
        with suppress(OSError):  # then it is shown again
            node.send_line(FLUSHED)
            node.lines.read()  # the node hangs up once that is on disk


def _call_until_answered(home: Home, name: str, deadline: float, arguments: Report) -> tuple[Connection, Report]:
    tries = 0
    while True:
        try:
            with ExitStack() as on_failure:
                node = on_failure.enter_context(_connect(home))
                tries, wait = tries + 1, max(deadline - time.monotonic(), 0)
                answer = node.call(name, wait + limits.CALL_TIMEOUT, **_caller(), wait=wait, **arguments)
                on_failure.pop_all()
                return node, answer
        except Refused as refusal:
            if refusal.reason == "node_stopped" and tries < limits.CALL_TRIES:
                continue
            if name == "send" and tries and refusal.reason in _NO_VERDICT:
                raise Refused(refusal.reason, f"{refusal} {MAYBE_SENT}") from refusal
            raise


def _caller() -> Report:
    return {"pid": os.getpid(), "shell_of": clients.shell_conversation()}


def _connect(home: Home) -> Connection:
    try:
        return connect_or_start(home)
    except PermissionError as error:
        if not (client := clients.shell_client()):
            raise
        raise Refused(
            "sandboxed",
            f"{client.TITLE}'s sandbox keeps this command from the node. "
            "Use the meshnode tools, or run it outside the sandbox.",
        ) from error
