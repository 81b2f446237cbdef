"""The claims that this machine decides. They are few, so every question reads them all.

The claims that this machine's agents have an interest in, so that each can be given back when its session ends.
"""

from collections.abc import Collection
from dataclasses import astuple, dataclass, replace
from sqlite3 import Connection

from meshnode.store import inbox


@dataclass(frozen=True)
class Claimant:
    seq: int | None
    name: str
    machine: bytes
    agent: str
    reason: str
    seconds: int
    ends_at: float | None = None  # None while it waits
    untold: bool = False


def everyone(db: Connection) -> list[Claimant]:
    """In the order in which they came."""
    return [Claimant(**row) for row in db.execute("SELECT * FROM claims ORDER BY seq")]


def put(db: Connection, claimant: Claimant) -> None:
    db.execute("REPLACE INTO claims VALUES (?, ?, ?, ?, ?, ?, ?, ?)", astuple(claimant))


def drop(db: Connection, claimant: Claimant) -> None:
    db.execute("DELETE FROM claims WHERE seq = ?", (claimant.seq,))


def note_told(db: Connection, claimant: Claimant) -> None:
    db.execute("UPDATE claims SET untold = 0 WHERE seq = ?", (claimant.seq,))


def bring_within_length(db: Connection, now: float) -> None:
    """The clock may have been set back."""
    db.execute("UPDATE claims SET ends_at = :now + seconds WHERE ends_at > :now + seconds", {"now": now})


_OF_MAILBOX = "(agent = :mailbox OR agent IN (SELECT name FROM former_names WHERE mailbox = :mailbox))"


@dataclass(frozen=True)
class ClaimIntent:
    machine: bytes
    name: str
    agent: str  # its name when it claimed
    of_session: bool = False
    given_up: bool = False
    notice: bytes | None = None


def find_intent(db: Connection, machine: bytes, name: str, mailbox: str) -> ClaimIntent | None:
    query = f"SELECT * FROM stakes WHERE machine = :machine AND name = :name AND {_OF_MAILBOX}"
    row = db.execute(query, {"machine": machine, "name": name, "mailbox": mailbox}).fetchone()
    return ClaimIntent(**row) if row else None


def all_intents(db: Connection) -> list[ClaimIntent]:
    return [ClaimIntent(**row) for row in db.execute("SELECT * FROM stakes")]


def put_intent(db: Connection, intent: ClaimIntent) -> None:
    drop_intent(db, intent)
    db.execute("INSERT INTO stakes VALUES (?, ?, ?, ?, ?, ?)", astuple(intent))


def note_intent_told(db: Connection, intent: ClaimIntent, notice: bytes) -> None:
    db.execute("UPDATE stakes SET notice = ? WHERE (machine, name, agent) = (?, ?, ?)", (notice, *astuple(intent)[:3]))


def drop_intent(db: Connection, intent: ClaimIntent) -> None:
    """Word that its turn had come goes with it, if that is unread."""
    whose = "FROM stakes WHERE (machine, name, agent) = (?, ?, ?)"
    for (notice,) in db.execute(f"SELECT notice {whose} AND notice IS NOT NULL", astuple(intent)[:3]).fetchall():
        inbox.withdraw(db, notice)
    db.execute(f"DELETE {whose}", astuple(intent)[:3])


def give_up_with_session(db: Connection, mailbox: str) -> Collection[bytes]:
    """Returns the machines that are to hear."""
    for row in db.execute(f"SELECT * FROM stakes WHERE of_session AND {_OF_MAILBOX}", {"mailbox": mailbox}).fetchall():
        put_intent(db, replace(ClaimIntent(**row), given_up=True))
    return {intent.machine for intent in all_intents(db) if intent.given_up}
