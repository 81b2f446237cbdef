"""Stores shares, and the machines outside the mesh that we have paired with."""

from collections.abc import Mapping
from sqlite3 import Connection, Row
from typing import Any

from meshnode.core.sharing import Contact, Share
from meshnode.store.rows import from_terms, terms


def share_in(row: Row | Mapping[str, Any]) -> Share:
    return from_terms(Share, row["id"], row)


def contact_in(row: Row | Mapping[str, Any]) -> Contact:
    return from_terms(Contact, row["key"] + row["side"].encode(), row)


def load(db: Connection) -> tuple[list[Share], list[Contact]]:
    shares, contacts = (db.execute(f"SELECT * FROM {table}").fetchall() for table in ("shares", "contacts"))
    return list(map(share_in, shares)), list(map(contact_in, contacts))


def put(db: Connection, each: Share | Contact) -> None:
    if isinstance(each, Share):
        db.execute("REPLACE INTO shares VALUES (?, ?, ?)", (each.id, *terms(each, each.id)))
    else:
        row = each.key, each.side, *terms(each, each.key + each.side.encode())
        db.execute("REPLACE INTO contacts VALUES (?, ?, ?, ?)", row)


def drop(db: Connection, each: Share | Contact) -> None:
    """Delete a share or a contact. Once no contact with a machine is left, stop owing it receipts."""
    if isinstance(each, Share):
        db.execute("DELETE FROM shares WHERE id = ?", (each.id,))
    else:
        db.execute("DELETE FROM contacts WHERE (key, side) = (?, ?)", (each.key, each.side))
        if not db.execute("SELECT 1 FROM contacts WHERE key = ?", (each.key,)).fetchone():
            db.execute("DELETE FROM unacknowledged WHERE sender = ?", (each.key,))
