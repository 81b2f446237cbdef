"""A message in one line, with the same fields whichever way it went."""

from meshnode.core import limits
from meshnode.node.actions.reports import Report
from meshnode.node.node import Node
from meshnode.store.history import Headline
from meshnode.store.sent import Sent


def of_received(node: Node, message: Headline) -> Report:
    recipient = f"{message.mailbox}@{node.members.own_name}"
    line = _line(node, message.id, message.sender, recipient, message.state, message.born_at, message.start)
    return {**line, "outgoing": False, "notice": bool(message.is_notice)}


def of_sent(node: Node, message: Sent) -> Report:
    sender = f"{message.from_agent}@{node.members.own_name}"
    line = _line(node, message.id, sender, message.address, message.state, message.sent_at, message.text)
    return {**line, "outgoing": True, "notice": False}


def age(node: Node, at: float) -> int:
    return max(0, round(node.world.clock.wall() - at))


def _line(node: Node, message_id: bytes, sender: str, recipient: str, state: str, at: float, text: str) -> Report:
    return {
        "id": message_id.hex(),
        "from": sender,
        "to": recipient,
        "state": state,
        "age_seconds": age(node, at),
        "first_line": text[: limits.HEADLINE_CHARACTERS].strip().partition("\n")[0].rstrip(),
    }
