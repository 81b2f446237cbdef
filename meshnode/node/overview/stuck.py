"""What is stuck, and why. That which waits for the owner comes first."""

from meshnode.core import limits
from meshnode.core.addresses import HUMAN
from meshnode.core.rosters import Presence
from meshnode.core.wording import HOLDS
from meshnode.node.actions.reports import Report
from meshnode.node.node import Node
from meshnode.node.overview import headlines
from meshnode.store import history
from meshnode.store.sent import Sent

_NOT_READING = {
    "paused": "This machine is paused.",
    "closed": "No session is open, so it waits for the next one.",
    "awaiting_approval": "Its session is stopped at a permission prompt.",
    "unresponsive": "Its session has been woken several times, and has not read its mail. Try `meshnode doctor`.",
}


async def stuck(node: Node) -> list[Report]:
    me = node.members.me
    held, unread, unsettled, carried = await node.world.database.run(
        lambda db: (
            history.oldest_held(db),
            history.oldest_unread(db),
            history.unsettled(db, me),
            history.carried(db, me),
        )
    )
    unapproved = await node.approvals.listed()
    items = []
    for guest in node.shares.pending():
        why = f"{guest.name} wants to be a guest. Ask whether its screen shows {guest.code}."
        items.append(_item("pairing", why, approval=guest.code, machine=guest.name))
    for each in held:
        items.append(_item("held", why_held(each.reason), headlines.of_received(node, each), each.id.hex()))
    for waiting, message in unapproved:
        why = "It leaves once you approve it, within an hour of its writing."
        items.append(_item("unapproved", why, headlines.of_sent(node, message), waiting.approval.hex()))
    for message in unsettled:
        if message.reason != "awaiting_approval" and _is_late(node, message):
            items.append(_item("outgoing", node.transit.describe(message), headlines.of_sent(node, message)))
    for oldest, count in unread:
        presence = node.policy.presence(oldest.mailbox)
        if not _will_read(presence) or headlines.age(node, oldest.born_at) > limits.SLOW_TO_READ:
            others = f" It is the oldest of {count:,} there." if count > 1 else ""
            items.append(_item("unread", why_unread(presence) + others, headlines.of_received(node, oldest)))
    for recipient, count in carried.items():
        name, some = node.members.name(recipient), f"{count:,} messages" if count > 1 else "a message"
        if not node.transit.is_online(recipient):
            items.append(_item("carried", f"This machine carries {some} for {name}, until that is on.", machine=name))
    return items


def why_held(reason: str | None) -> str:
    return f"It waits for your approval, since {HOLDS.get(reason or '', reason)}."


def why_unread(presence: Presence) -> str:
    if presence.agent == HUMAN:
        return "It is for you, and counts as read once you run `meshnode inbox`."
    if presence.state == "closed" and presence.wakeable:
        return "No session is open. Mail may start one, if its sender is allowed to."
    if presence.state in _NOT_READING:
        return _NOT_READING[presence.state]
    if not _will_read(presence):
        return "Its session can't be woken, and will see it only when it checks its inbox."
    return "Its session has yet to read it."


def _is_late(node: Node, message: Sent) -> bool:
    age, presence = headlines.age(node, message.sent_at), node.transit.presence_at(message)
    if message.state == "delivered":
        return age > limits.SLOW_TO_READ or not (presence and _will_read(presence))
    return message.state != "queued" or not presence or age > limits.RELAY_AFTER


def _will_read(presence: Presence) -> bool:
    if presence.agent == HUMAN or presence.state in ("paused", "awaiting_approval", "unresponsive"):
        return presence.state == "listening"
    return presence.wakeable or presence.state == "listening"


def _item(
    kind: str, why: str, message: Report | None = None, approval: str | None = None, machine: str | None = None
) -> Report:
    """`approval` is what `approve` and `deny` take, if the owner has a say."""
    return {"kind": kind, "why": why, "message": message, "approval": approval, "machine": machine}
