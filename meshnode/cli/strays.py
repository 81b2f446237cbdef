"""Finds agent clients that are open but unknown to the node. They run no hook, so it looks at the processes."""

import os
from collections.abc import Iterator
from contextlib import suppress

import psutil

from meshnode import owner_results
from meshnode.clients import registry
from meshnode.core.wording import Check


def strays(name: str, sessions: list[owner_results.Session]) -> Iterator[Check]:
    """Yield a note if that client is open in a terminal that belongs to none of the node's sessions."""
    known, places = [session for session in sessions if session["client"] == name], []
    for window in _windows(name):
        with suppress(psutil.Error):
            if not _is_known(window, known):
                places.append(f"{window.cwd()} (pid {window.pid})")
    if places:
        yield Check(
            "sessions",
            True,
            f"{registry.client(name).TITLE} is open without meshnode in {', '.join(places)}.",
            "Restart it, and let it trust its folder if it asks. If it runs with a config folder that is not listed "
            f"here, first run `meshnode connect {name} --config-dir FOLDER`.",
        )


def _windows(name: str) -> list[psutil.Process]:
    """Return the client's processes that have a terminal. One that restarted itself as a child counts once."""
    found = [process for process in psutil.process_iter() if _is_window(process, name)]
    pids = {process.pid for process in found}
    return [process for process in found if _parent(process) not in pids]


def _is_window(process: psutil.Process, name: str) -> bool:
    with suppress(psutil.Error):
        if process.uids().real == os.getuid() and process.terminal():
            program, *arguments = [os.path.basename(word) for word in process.cmdline()] or [""]
            script = next((word for word in arguments if not word.startswith("-")), None)
            return program == name or (program == "node" and script == name)
    return False


def _parent(process: psutil.Process) -> int | None:
    with suppress(psutil.Error):
        return process.ppid()
    return None


def _is_known(window: psutil.Process, sessions: list[owner_results.Session]) -> bool:
    """Return whether a window is one of the sessions.

    A session that the client's daemon holds has the daemon's pid, so it is matched by its folder.
    """
    family = {window.pid, *(child.pid for child in window.children(recursive=True))}
    return any(
        session["pid"] in family
        or (session["folder"] == window.cwd() and not psutil.Process(session["pid"]).terminal())
        for session in sessions
    )
