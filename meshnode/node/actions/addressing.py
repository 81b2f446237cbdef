"""Turns what a caller has typed into a machine's key, an agent's name or a message's id."""

from typing import Literal

from meshnode.core.addresses import POSTMASTER, digits_in, near_matches, parse_address
from meshnode.node.node import Node
from meshnode.store import rows
from meshnode.store.database import Database
from meshnode.thin.errors import Refused


def find_agent(node: Node, typed: str) -> tuple[bytes, str]:
    """With a machine named, it is for that machine to say whether it has the agent."""
    members = node.members
    members.require_membership()
    agent, machine = parse_address(typed)
    if agent == POSTMASTER:
        raise Refused("bad_address", f"{POSTMASTER} only sends notices, and reads no mail.")
    if machine:
        return node.directory.find(machine), agent
    known = [(key, each.agent) for key in node.directory.everyone() for each in node.rosters.agents(key)]
    matches = [key for key, name in known if name == agent]
    if len(matches) == 1:
        return matches[0], agent
    if matches:
        choices = " or ".join(sorted(f"{agent}@{node.directory.name(key)}" for key in matches))
        raise Refused("ambiguous_agent", f"More than one agent is named {agent}. Write {choices}.")
    near = near_matches(agent, (name for _, name in known))
    guesses = sorted(f"{name}@{node.directory.name(key)}" for key, name in known if name in near)
    hint = f"Did you mean {' or '.join(guesses[:5])}?" if guesses else "Write agent@machine; `peers` lists them."
    raise Refused("no_such_mailbox", f"No agent named {agent} is known. {hint}")


def id_digits(typed: str) -> str:
    if len(digits := digits_in(typed)) < 6:
        raise Refused(
            "bad_id", f"{typed[:40]!r} is not an id. Give its 24 hexadecimal digits, or at least the first 6."
        )
    return digits


async def find_id(database: Database, typed: str, *tables: Literal["inbox", "sent"]) -> bytes:
    digits = id_digits(typed)
    found = {await database.run(rows.full_id, table, digits) for table in tables}
    if not (ids := sorted(filter(None, found))):
        verb = " or ".join("received" if table == "inbox" else "sent" for table in tables)
        raise Refused("no_such_message", f"This machine has {verb} no message with the id {digits}.")
    if len(ids) > 1:
        raise Refused("ambiguous_id", f"More than one id starts with {digits}. Give all of it.")
    return ids[0]
