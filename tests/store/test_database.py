import sqlite3

import anyio
import pytest

from meshnode.store import facts, schema
from meshnode.store.database import open_database
from tests.support.refusals import refused


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mail.db"


def using(path, work):
    async def main():
        async with open_database(str(path), f"{path}.witness") as database:
            return await work(database)

    return anyio.run(main)


def pragma(path, name):
    return using(path, lambda database: database.run(lambda db: db.execute(f"PRAGMA {name}").fetchone()[0]))


def test_it_is_set_up_to_survive_a_power_cut(path):
    assert [pragma(path, name) for name in ("journal_mode", "synchronous", "fullfsync")] == ["wal", 2, 1]


def test_waiting_queries_share_a_commit_and_one_that_fails_undoes_only_itself(path):
    statements = []

    def fail(db):
        facts.put(db, "starts", 1000)
        raise KeyError

    async def work(database):
        async def failing():
            with pytest.raises(KeyError):
                await database.run(fail)

        await database.run(lambda db: db.set_trace_callback(statements.append))
        statements.clear()
        async with anyio.create_task_group() as tasks:
            for number in range(21):
                tasks.start_soon(failing) if number == 10 else tasks.start_soon(database.run, facts.count_start)

    using(path, work)
    assert statements.count("COMMIT") == 1
    assert using(path, lambda database: database.run(facts.get, "starts", 0)) == 20


def test_a_write_that_does_not_fit_takes_no_other_query_with_it(path):
    async def work(database):
        async def too_large():
            with refused("store_failed", "full"):
                await database.run(facts.put, "discovery_secret", bytes(2**20))

        await database.run(lambda db: db.execute("PRAGMA max_page_count = 1"))
        async with anyio.create_task_group() as tasks:
            for number in range(5):
                tasks.start_soon(too_large) if number == 2 else tasks.start_soon(database.run, facts.count_start)
        return await database.run(facts.get, "starts", 0)

    assert using(path, work) == 4


def test_a_cancelled_caller_still_learns_the_result(path):
    async def work(database):
        with anyio.CancelScope() as scope:
            scope.cancel()
            return await database.run(facts.count_start)

    assert using(path, work) == 1


def test_a_later_migration_runs_once_and_one_that_fails_changes_nothing(path, monkeypatch):
    released = schema.migrations()
    using(path, lambda database: database.run(facts.put, "port", 7411))
    monkeypatch.setattr(schema, "migrations", lambda: [*released, "UPDATE facts SET value = 0; NONSENSE"])
    with refused("store_failed"):
        pragma(path, "user_version")
    monkeypatch.setattr(schema, "migrations", lambda: [*released, "UPDATE facts SET value = value + 1"])
    assert pragma(path, "user_version") == len(released) + 1
    assert using(path, lambda database: database.run(facts.get, "port", 0)) == 7412


def test_a_table_that_someone_has_added_is_left_alone(path):
    using(path, lambda database: database.run(lambda db: db.execute("CREATE TABLE notes AS SELECT 'mine'").close()))
    assert (
        using(path, lambda database: database.run(lambda db: db.execute("SELECT * FROM notes").fetchone()[0])) == "mine"
    )


def test_a_database_of_a_newer_release_is_refused_untouched(path):
    db = sqlite3.connect(path)
    db.execute(f"PRAGMA user_version = {len(schema.migrations()) + 1}")
    db.close()
    before = path.read_bytes()
    with refused("newer_database"):
        pragma(path, "user_version")
    assert path.read_bytes() == before


def test_a_damaged_database_is_named_and_kept(path):
    path.write_bytes(b"not a database" * 100)
    with refused("store_damaged", str(path)):
        pragma(path, "user_version")
    assert path.read_bytes() == b"not a database" * 100
