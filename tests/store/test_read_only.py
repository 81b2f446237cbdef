"""A read-only query waits for no commit of its own, and must still behave as any other query."""

import sqlite3

import anyio
import pytest

from meshnode.errors import Refused
from meshnode.store import facts, schema
from meshnode.store.database import Database, open_database


def with_database(tmp_path, use):
    async def run():
        async with open_database(str(tmp_path / "mail.db"), str(tmp_path / "witness")) as database:
            await use(database)

    anyio.run(run)


def test_a_read_only_query_waits_for_the_write_before_it_to_be_committed():
    db, seen = sqlite3.connect(":memory:"), []
    schema.prepare(db)

    async def use():
        async def slow_disk(work):
            work()
            await may_commit.wait()
            db.commit()

        async def read_only():
            seen.append(await database.read_only(facts.get, "port", 0))

        database, may_commit = Database(db, slow_disk, "mail.db"), anyio.Event()
        await read_only()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(database.run, facts.put, "port", 7411)
            tasks.start_soon(read_only)
            await anyio.wait_all_tasks_blocked()
            seen.append("committing")
            may_commit.set()

    anyio.run(use)
    assert seen == [0, "committing", 7411]


def test_a_read_only_query_that_fails_is_refused_and_leaves_the_store_usable(tmp_path):
    async def use(database):
        with pytest.raises(Refused, match="no such table"):
            await database.read_only(lambda db: db.execute("SELECT * FROM absent"))
        await database.run(facts.put, "port", 7411)
        assert await database.read_only(facts.get, "port", 0) == 7411

    with_database(tmp_path, use)
