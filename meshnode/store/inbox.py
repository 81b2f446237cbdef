"""Mail that has reached a mailbox here.

The queue of unread mail: leases on it, and what in it calls for a wake.

Envelopes for this machine that only a newer release can open.
"""

import heapq
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import chain, zip_longest
from operator import itemgetter
from sqlite3 import Connection, Row
from typing import Any, Literal, get_args

from meshnode.core import limits
from meshnode.core.envelopes import PLAIN, Envelope, Labels, from_stored
from meshnode.core.identity import Signed
from meshnode.store import verdicts
from meshnode.store.rows import signed

State = Literal["unread", "held", "read"]
_STATES = get_args(State)


@dataclass(frozen=True, kw_only=True)
class Message:
    id: bytes
    mailbox: str
    state: State = "unread"
    reason: str | None = None
    sender: bytes
    principal: Literal["member", "guest", "node"]
    role: str
    from_machine: str
    from_agent: str
    position: int
    reply_to: bytes | None
    quiet: bool = False
    born_at: float
    size: int
    other_parts: bytes | None = None
    text: str
    labels: Labels = PLAIN

    @property
    def address(self) -> str:
        return f"{self.from_agent}@{self.from_machine}"

    @property
    def is_notice(self) -> bool:
        return self.principal == "node"


_COLUMNS = [field.name for field in fields(Message) if field.name != "labels"]
_WRITTEN = ["checksum", "labels", "awaited_until", "ends_run", *_COLUMNS]
_INSERT = f"INSERT INTO inbox ({', '.join(_WRITTEN)}) VALUES ({', '.join('?' * len(_WRITTEN))})"


def from_row(row: Row | Mapping[str, Any]) -> Message:
    message = Message(**{column: row[column] for column in _COLUMNS}, labels=from_stored(row["labels"]))
    if row["checksum"] != checksum(message) or message.state not in _STATES:
        raise ValueError("a stored message is not as it was written")
    return message


def checksum(message: Message) -> int:
    """Of what a reader is shown. It is stored, so this formula must not change."""
    labels = [message.mailbox, message.principal, message.role, message.from_machine, message.from_agent]
    ids = message.id + message.sender + (message.reply_to or b"")
    return zlib.crc32(ids + " ".join([*labels, message.text]).encode())


def add(db: Connection, message: Message) -> None:
    labels = message.labels
    derived = checksum(message), labels.stored(), message.born_at + labels.waits if labels.waits else None
    db.execute(_INSERT, [*derived, labels.ends_run, *(getattr(message, column) for column in _COLUMNS)])


def get(db: Connection, message_id: bytes) -> Message | None:
    row = db.execute("SELECT * FROM inbox WHERE id = ?", (message_id,)).fetchone()
    return from_row(row) if row else None


def move(db: Connection, message: Message, state: Literal["unread", "read"], now: float) -> bool:
    """Changes a message's state, and with it its sender's verdict. False if it has moved on meanwhile."""
    query = "UPDATE inbox SET state = ?, reason = NULL, read_at = ? WHERE id = ? AND state = ?"
    moved = db.execute(query, (state, now if state == "read" else None, message.id, message.state)).rowcount > 0
    if moved and not message.is_notice:
        verdict: Literal["read", "delivered"] = "read" if state == "read" else "delivered"
        verdicts.give(db, message.id, message.sender, verdict, mailbox=message.mailbox)
    return moved


def withdraw(db: Connection, message_id: bytes) -> bool:
    """Takes a message back, unless it was read or is being read. True if it is not there afterwards."""
    db.execute(
        "DELETE FROM inbox WHERE id = ? AND state != 'read' "
        "AND NOT EXISTS (SELECT 1 FROM waiting WHERE waiting.seq = inbox.seq AND leased)",
        (message_id,),
    )
    return db.execute("SELECT 1 FROM inbox WHERE id = ?", (message_id,)).fetchone() is None


def held(db: Connection, mailbox: str | None = None) -> list[Message]:
    query = "SELECT * FROM inbox INDEXED BY inbox_held WHERE state = 'held' AND mailbox = coalesce(?, mailbox)"
    return [from_row(row) for row in sorted(db.execute(query, (mailbox,)), key=lambda row: row["seq"])]


def not_read(db: Connection, mailbox: str) -> Iterator[Message]:
    """One at a time, and they may be changed meanwhile."""
    query = (
        "SELECT seq FROM waiting WHERE mailbox = :name UNION "
        "SELECT seq FROM inbox WHERE state = 'held' AND mailbox = :name"
    )
    for (seq,) in db.execute(query, {"name": mailbox}).fetchall():
        yield at(db, seq)


def at(db: Connection, seq: int) -> Message:
    return from_row(db.execute("SELECT * FROM inbox WHERE seq = ?", (seq,)).fetchone())


def held_replies(db: Connection, mailbox: str, question: bytes) -> int:
    query = "SELECT count(*) FROM inbox INDEXED BY inbox_held WHERE state = 'held' AND mailbox = ? AND reply_to = ?"
    return int(db.execute(query, (mailbox, question)).fetchone()[0])


def holds_from(db: Connection, mailbox: str, sender: bytes, agent: str, reason: str | None = "turn_limit") -> bool:
    query = "SELECT 1 FROM inbox WHERE state = 'held' AND mailbox = ? AND sender = ? AND from_agent = ? AND reason = ?"
    return db.execute(query, (mailbox, sender, agent, reason)).fetchone() is not None


def held_senders(db: Connection) -> set[bytes]:
    query = "SELECT DISTINCT sender FROM inbox INDEXED BY inbox_held WHERE state = 'held'"
    return {sender for (sender,) in db.execute(query)}


def not_read_from(db: Connection, senders: Collection[bytes]) -> list[Message]:
    query = "SELECT seq, sender FROM waiting UNION ALL SELECT seq, sender FROM inbox WHERE state = 'held'"
    return [at(db, seq) for seq, sender in db.execute(query).fetchall() if sender in senders]


def hold(db: Connection, message_id: bytes, reason: str) -> None:
    db.execute("UPDATE inbox SET state = 'held', reason = ? WHERE id = ?", (reason, message_id))


def approve(db: Connection, message_id: bytes) -> None:
    db.execute("UPDATE inbox SET approved = 1 WHERE id = ?", (message_id,))


Preface = Callable[[bytes, str], str | None]  # what a page says once before the mail of that machine's agent

_arrival = itemgetter("seq")
_FREE = "SELECT inbox.* FROM waiting JOIN inbox USING (seq) WHERE waiting.mailbox = ? AND leased = 0"
_SET_LEASE = "UPDATE waiting SET leased = ? WHERE seq = (SELECT seq FROM inbox WHERE id = ?)"


def lease_page(db: Connection, mailbox: str, characters: int, preface: Preface) -> list[Message]:
    """At least one message. The machines take turns to fill the page, so that one's flood hides no other's mail.

    Each machine's mail is in its sending order, and the machines are interleaved by arrival.
    """
    in_order = f"{_FREE} AND waiting.sender = ? ORDER BY waiting.position"
    queues = [db.execute(in_order, (mailbox, sender)) for sender in _senders(db, mailbox)]
    taken: dict[bytes, list[Row]] = defaultdict(list)
    prefaced: set[tuple[bytes, str]] = set()
    for row in chain.from_iterable(sorted(filter(None, turn), key=_arrival) for turn in zip_longest(*queues)):
        characters -= len(row["text"]) + limits.LABEL_CHARACTERS
        if (writer := (row["sender"], row["from_agent"])) not in prefaced:
            prefaced.add(writer)
            if words := preface(*writer):
                characters -= len(words) + limits.LABEL_CHARACTERS
        if row["labels"] and from_stored(row["labels"]).files:  # they may be shown too, so it has a page to itself
            characters -= limits.PAGE_CHARACTERS
        if taken and characters < 0:
            break
        taken[row["sender"]].append(row)
    for queue in queues:
        queue.close()
    return _lease(db, list(heapq.merge(*taken.values(), key=_arrival)))


def lease_reply(db: Connection, mailbox: str, question: bytes) -> list[Message]:
    query = (
        "SELECT inbox.* FROM waiting INDEXED BY waiting_replies JOIN inbox USING (seq) "
        "WHERE waiting.reply_to = ? AND waiting.mailbox = ? AND leased = 0 "
        "AND NOT (waiting.quiet AND principal = 'node') ORDER BY waiting.position LIMIT 1"
    )
    return _lease(db, db.execute(query, (question, mailbox)).fetchall())


def blocked_asker(db: Connection, mailbox: str, question: bytes, now: float) -> str | None:
    """An agent that waits for an answer from this mailbox, to mail that nobody is reading."""
    query = (
        "SELECT inbox.* FROM inbox INDEXED BY inbox_awaited JOIN waiting USING (seq) WHERE inbox.mailbox = ? "
        "AND state = 'unread' AND awaited_until IS NOT NULL AND awaited_until > ? AND leased = 0 AND id != ? LIMIT 1"
    )
    row = db.execute(query, (mailbox, now, question)).fetchone()
    return from_row(row).address if row else None


def unscreened(db: Connection, mailbox: str, *, of_members: bool) -> Iterator[Message]:
    """Outsiders' unread mail that may have to be held, and perhaps members'. It may be changed meanwhile."""
    whose = "WHERE trust != 'cleared'" if of_members else "INDEXED BY waiting_of_outsiders WHERE trust = 'outsider'"
    query = f"SELECT seq FROM waiting {whose} AND mailbox = ? AND leased = 0 ORDER BY seq"
    for (seq,) in db.execute(query, (mailbox,)).fetchall():
        yield at(db, seq)


def is_cleared(db: Connection, seq: int) -> bool:
    return db.execute("SELECT 1 FROM waiting WHERE seq = ? AND trust = 'cleared'", (seq,)).fetchone() is not None


def lease(db: Connection, messages: Iterable[Message]) -> None:
    db.executemany(_SET_LEASE, [(1, message.id) for message in messages])


def release_id(db: Connection, message_id: bytes) -> None:
    db.execute(_SET_LEASE, (0, message_id))


def release(db: Connection, messages: Iterable[Message]) -> None:
    db.executemany(_SET_LEASE, [(0, message.id) for message in messages])


def newest_wake_sequence(db: Connection, mailbox: str, awaited: Collection[bytes]) -> int:
    """Of the mail that calls for a wake, or 0. A reply to an `awaited` message has its reader already."""
    query = "SELECT ticket, reply_to FROM waiting WHERE mailbox = ? AND leased = 0 AND quiet = 0 ORDER BY ticket DESC"
    return next((ticket for ticket, reply_to in db.execute(query, (mailbox,)) if reply_to not in awaited), 0)


def quiet_counts(db: Connection) -> dict[str, int]:
    """By mailbox."""
    return dict(db.execute("SELECT mailbox, count(*) FROM waiting WHERE leased = 0 AND quiet GROUP BY mailbox"))


def correspondents(db: Connection, mailbox: str, after_sequence: int) -> list[tuple[bytes, str]]:
    query = (
        "SELECT DISTINCT sender, from_agent FROM waiting WHERE mailbox = ? AND leased = 0 AND quiet = 0 AND ticket > ?"
    )
    return db.execute(query, (mailbox, after_sequence)).fetchall()


def _senders(db: Connection, mailbox: str) -> Iterator[bytes]:
    # Hops along the index, where DISTINCT would walk all of it.
    query = "SELECT min(sender) FROM waiting WHERE mailbox = ? AND leased = 0 AND sender > ?"
    sender = b""
    while sender := db.execute(query, (mailbox, sender)).fetchone()[0]:
        yield sender


def _lease(db: Connection, rows: list[Row]) -> list[Message]:
    db.executemany(_SET_LEASE, [(1, row["id"]) for row in rows])
    return [from_row(row) for row in rows]


def keep_unopened(db: Connection, envelope: Envelope, copy: Signed, born_at: float) -> None:
    db.execute(
        "INSERT INTO unopened VALUES (?, ?, ?, ?, ?)",
        (envelope.id, envelope.sender, born_at, copy.signature, copy.body),
    )


def unopened_ids(db: Connection) -> list[bytes]:
    return [row["id"] for row in db.execute("SELECT id FROM unopened")]


def get_unopened(db: Connection, message_id: bytes) -> tuple[Signed, float]:
    """The envelope, and when it was sent."""
    row = db.execute("SELECT * FROM unopened WHERE id = ?", (message_id,)).fetchone()
    return signed(row), row["born_at"]


def drop_unopened(db: Connection, message_id: bytes) -> None:
    db.execute("DELETE FROM unopened WHERE id = ?", (message_id,))
