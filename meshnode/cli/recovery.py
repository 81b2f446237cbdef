"""Replacing a damaged or lost database with all that can still be read of it."""

import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from meshnode.errors import Refused
from meshnode.owner_api import OwnerClient
from meshnode.store.damage.files import is_sound
from meshnode.store.damage.salvage import salvage
from meshnode.thin import files
from meshnode.thin.home import Home
from meshnode.thin.launch import take_lock


def recover_store(home: Home) -> tuple[str | None, dict[str, int]]:
    """Stop the node, and rebuild its database if that is damaged.

    Return the folder in which the damaged files are kept, or None if there was no damage, and the number of rows saved
    from each table.
    """
    with _without_a_node(home):
        try:
            return _replace_database(home)
        except (OSError, sqlite3.Error) as error:
            cure = "It takes room for three more copies of the store."
            raise Refused("recovery_failed", f"{home.database} can't be recovered ({error}). {cure}") from error


@contextmanager
def _without_a_node(home: Home) -> Iterator[None]:
    """Stop the node and hold its lock. A node that started meanwhile would write to the file being replaced."""
    was_stopped, lock = os.path.exists(home.stopped), None
    while lock is None:
        OwnerClient(home).stop()
        lock = take_lock(home)
    try:
        yield
    finally:
        os.close(lock)
        if not was_stopped:
            files.remove(home.stopped)


def _replace_database(home: Home) -> tuple[str | None, dict[str, int]]:
    if is_sound(home.database):
        return None, {}
    parts = [path for path in (home.database, f"{home.database}-wal") if os.path.exists(path)]
    os.makedirs(home.damaged, mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.damaged) as scratch:
        new, saved = salvage(Path(home.database), Path(scratch))
        new.chmod(0o600)
        kept = _keep(parts, home) if parts else None
        # The old write-ahead log must never be applied to the new database, so it is deleted first. A crash in
        # between leaves no database, and the node then refuses to start.
        for suffix in ("", "-wal", "-shm"):
            files.remove(home.database + suffix)
        new.replace(home.database)
    return kept, saved


def _keep(paths: list[str], home: Home) -> str:
    """Copy the damaged files into a new folder, durably, and return that folder."""
    folder = tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-"), dir=home.damaged)
    for path in paths:
        with open(shutil.copy(path, folder), "rb") as copy:
            os.fsync(copy.fileno())
    return folder
