"""One message's way from its writing to where it stands now, as far as this machine knows of it."""

from meshnode.node.actions import reports
from meshnode.node.actions.reports import Report
from meshnode.node.node import Node
from meshnode.node.overview.stuck import why_held, why_unread
from meshnode.store import history
from meshnode.store.history import Step
from meshnode.store.inbox import Message
from meshnode.store.sent import Sent
from meshnode.thin.errors import Refused

# `there` is the recipient's machine, and `by` the one that took the step or brought word of it.
_OF_OUR_MAIL = {
    "relayed": "{by} took a sealed copy to carry",
    "declined": "{by} would not carry a copy",
    "delivered": "it is in the mailbox on {there}",
    "held": "{there} holds it back",
    "read": "{agent} has read it",
    "refused": "{there} would not take it",
    "cancelled": "{there} has taken it back",
}


async def journey(node: Node, message_id: bytes) -> Report:
    entry, steps, read_at = await node.world.database.run(
        lambda db: (
            history.entry(db, message_id, None),
            history.steps_of(db, message_id),
            history.read_at(db, message_id),
        )
    )
    if entry is None:
        raise Refused("no_such_message", "That message is no longer here: it was denied, cancelled or pruned.")
    if isinstance(entry, Sent):
        told, standing = _of_sent(node, entry, steps), node.transit.describe(entry)
    else:
        told, standing = _of_received(node, entry, steps, read_at), _standing_here(node, entry)
    return {"message": reports.of_entry(node, entry), "steps": told, "summary": standing}


def _of_sent(node: Node, message: Sent, steps: list[Step]) -> list[Report]:
    told = {("queued", f"saved on {node.members.own_name}"): message.sent_at}
    for step in steps:
        by = node.directory.name(step.machine)
        detail = _OF_OUR_MAIL.get(step.step, "").format(by=by, there=message.to_machine, agent=message.to_agent)
        is_second_hand = step.step not in ("relayed", "declined") and step.machine != message.recipient
        told.setdefault((step.step, f"{detail}; the receipt came by {by}" if is_second_hand else detail), step.at)
    lines = [_step(name, at, detail) for (name, detail), at in told.items()]
    return lines if any(line["step"] == message.state for line in lines) else [*lines, _step(message.state, None, "")]


def _of_received(node: Node, message: Message, steps: list[Step], read_at: float | None) -> list[Report]:
    here, lines = node.members.own_name, [_step("queued", message.born_at, f"written on {message.from_machine}")]
    arrival = next((step for step in steps if step.step in ("arrived", "delivered")), None)
    if arrival and arrival.machine != message.sender:
        lines.append(_step("relayed", None, f"{node.directory.name(arrival.machine)} brought it, sealed"))
    lines.append(_step("delivered", arrival.at if arrival else None, f"it is in the mailbox on {here}"))
    if message.state == "held":
        lines.append(_step("held", None, f"{here} holds it back"))
    if message.state == "read":
        lines.append(_step("read", read_at, f"{message.mailbox} has read it"))
    return lines


def _standing_here(node: Node, message: Message) -> str:
    if message.state == "read":
        return f"Read by {message.mailbox}@{node.members.own_name}."
    if message.state == "held":
        return why_held(message.reason)
    if message.quiet:
        return "Not read yet. It wakes nobody, and is seen with the next mail that is read here."
    return f"Not read yet. {why_unread(node.policy.presence(message.mailbox))}"


def _step(name: str, at: float | None, detail: str) -> Report:
    """`at` is when this machine learnt of it, if that is known."""
    return {"step": name, "at": at, "detail": detail}
