"""The owner's rules for folders, and standing instructions.

The owner's log. Its details are names, ids and reasons: never a text or a secret.
"""

from sqlite3 import Connection
from typing import Literal, NamedTuple

from meshnode.core import limits
from meshnode.core.controls import AttachMode, parse_attach_mode

Whose = tuple[bytes, str]  # a machine's key and an agent there. Either may be empty, for all.


def folder_rules(db: Connection) -> dict[bytes, AttachMode]:
    return {folder: parse_attach_mode(attachment) for folder, attachment in db.execute("SELECT * FROM folder_rules")}


def put_folder_rule(db: Connection, folder: bytes, attachment: AttachMode | None) -> None:
    db.execute("DELETE FROM folder_rules WHERE folder = ?", (folder,))
    if attachment:
        db.execute("INSERT INTO folder_rules VALUES (?, ?)", (folder, str(attachment)))


def instructions(db: Connection) -> dict[Whose, str]:
    return {(whose, agent): text for whose, agent, text in db.execute("SELECT * FROM instructions")}


def put_instruction(db: Connection, whose: Whose, text: str | None) -> None:
    db.execute("DELETE FROM instructions WHERE (whose, agent) = (?, ?)", whose)
    if text:
        db.execute("INSERT INTO instructions VALUES (?, ?, ?)", (*whose, text))


Kind = Literal["pairing", "grant", "delivery", "wake", "hold", "approval", "run", "refusal", "link", "control"]


class Line(NamedTuple):
    at: float
    event: str
    detail: str


def add_line(db: Connection, line: Line) -> None:
    seq = db.execute("INSERT INTO journal VALUES (NULL, ?, ?, ?)", line).lastrowid or 0
    if seq % limits.BATCH_ITEMS == 0:
        db.execute("DELETE FROM journal WHERE seq <= ?", (seq - limits.JOURNAL_LINES,))


def add_lines(db: Connection, lines: list[Line]) -> None:
    for line in lines:
        add_line(db, line)


def latest_lines(db: Connection, count: int, event: str | None) -> list[Line]:
    """The oldest of them first."""
    query = "SELECT * FROM journal WHERE event = coalesce(?, event) ORDER BY seq DESC LIMIT ?"
    return [
        Line(*row) for row in db.execute(f"SELECT at, event, detail FROM ({query}) ORDER BY at, seq", (event, count))
    ]
