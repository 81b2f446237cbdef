"""A machine's disk is a real SQLite database in memory, and a real folder for its files."""

import shutil
import sqlite3
import tempfile
import uuid
from functools import cache
from pathlib import Path

import trio

from meshnode.store import schema


def blank_database():
    return copy_of(_migrated())


def new_folder():
    """It is made when a file first goes there."""
    return Path(_scratch().name, uuid.uuid4().hex)


async def at_once(work):
    """A thread would make a history unrepeatable."""
    await trio.lowlevel.checkpoint()
    return work()


def copy_of(db):
    copy = sqlite3.connect(":memory:")
    db.backup(copy)
    return copy


def copy_of_files(folder):
    """Return the attachments in a machine's folder, both those on their way and those that have arrived."""
    return {
        path: path.read_bytes() for name in ("cargo", "files") for path in (folder / name).rglob("*") if path.is_file()
    }


def put_back_files(folder, files):
    for name in ("cargo", "files"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def refuse_writes(db, refuse):
    """As on a full disk, the first change to a stored row ends its transaction. Temporary tables still work."""
    if not refuse:
        for (name,) in db.execute("SELECT name FROM temp.sqlite_master WHERE name LIKE 'full disk%'").fetchall():
            db.execute(f'DROP TRIGGER "{name}"')
        return
    tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'").fetchall()
    for (table,) in tables:
        for change in ("INSERT", "UPDATE", "DELETE"):
            db.execute(
                f'CREATE TEMP TRIGGER "full disk {change} {table}" BEFORE {change} ON main.{table} '
                "BEGIN SELECT RAISE(ROLLBACK, 'database or disk is full'); END"
            )


@cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="meshnode-sim-")


@cache
def _migrated():
    db = sqlite3.connect(":memory:")
    schema.prepare(db)
    return db
