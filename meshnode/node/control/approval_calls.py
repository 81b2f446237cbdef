"""Calls about all that waits for the owner: mail that has come, mail that would leave, and would-be guests."""

from dataclasses import dataclass

from meshnode.core.envelopes import ID_BYTES
from meshnode.core.identity import digest
from meshnode.core.sharing import Contact
from meshnode.node.actions import reports
from meshnode.node.actions.addressing import id_digits
from meshnode.node.actions.reports import Report
from meshnode.node.control.call import CallAs, Context
from meshnode.node.node import Node
from meshnode.store import inbox
from meshnode.store.inbox import Message
from meshnode.store.sent import Sent
from meshnode.thin.errors import Refused

_OWNERS = "Held mail is for a person to see and release."


@dataclass
class _Waiting:
    """Each by the id that the owner names it with."""

    messages: dict[str, Message]
    replies: dict[str, Sent]
    pairings: dict[str, Contact]

    @classmethod
    async def at(cls, node: Node) -> "_Waiting":
        return cls(
            {message.id.hex(): message for message in await node.world.database.run(inbox.held)},
            {each.approval.hex(): message for each, message in await node.approvals.listed()},
            {digest("pairing", guest.key, ID_BYTES).hex(): guest for guest in node.shares.pending()},
        )

    def only(self, typed_ids: list[str] | None) -> "_Waiting":
        """With none given, all but the pairings: a code has to be compared."""
        if typed_ids is None:
            return _Waiting(self.messages, self.replies, {})
        ids = set(map(self._find, typed_ids))
        return _Waiting(
            {key: each for key, each in self.messages.items() if key in ids},
            {key: each for key, each in self.replies.items() if key in ids},
            {key: each for key, each in self.pairings.items() if key in ids},
        )

    def report(self, node: Node) -> Report:
        return {
            "messages": [{**reports.of_message(node, each), "reason": each.reason} for each in self.messages.values()],
            "replies": [_of_reply(node, approval, message) for approval, message in self.replies.items()],
            "pairings": [
                {"id": key, "guest": guest.name, "share": guest.share.hex(), "code": guest.code}
                for key, guest in self.pairings.items()
            ],
        }

    def _find(self, typed: str) -> str:
        code = "".join(typed.replace("-", " ").split())
        found = [key for key, guest in self.pairings.items() if code in (guest.code, guest.share.hex())]
        digits = "" if found else id_digits(typed)
        found = found or [key for key in (*self.messages, *self.replies, *self.pairings) if key.startswith(digits)]
        if len(found) > 1:
            raise Refused("ambiguous_id", f"More than one id starts with {digits or code}. Give all of it.")
        if not found:
            differ = " If that is a guest's code, it differs from ours: deny that guest." if self.pairings else ""
            raise Refused("not_held", f"{digits} is not held. `meshnode held` lists what is.{differ}")
        return found[0]


class Held(CallAs):
    call = "held"

    async def run(self, context: Context) -> Report:
        self.require_owner(context, _OWNERS)
        return (await _Waiting.at(context.node)).report(context.node)


class Approve(CallAs):
    call = "approve"
    ids: list[str] | None = None

    async def run(self, context: Context) -> Report:
        self.require_owner(context, _OWNERS)
        node = context.node
        chosen = (await _Waiting.at(node)).only(self.ids)
        await node.shares.confirm(list(chosen.pairings.values()), accepted=True)
        await node.holds.release(list(chosen.messages.values()), approved=True)
        await node.approvals.settle(list(chosen.replies.values()), "queued")
        return chosen.report(node)


class Deny(CallAs):
    call = "deny"
    ids: list[str] | None = None

    async def run(self, context: Context) -> Report:
        self.require_owner(context, _OWNERS)
        node = context.node
        chosen = (await _Waiting.at(node)).only(self.ids)
        await node.shares.confirm(list(chosen.pairings.values()), accepted=False)
        await node.holds.deny(list(chosen.messages.values()))
        await node.approvals.settle(list(chosen.replies.values()), "refused", "not_approved")
        return chosen.report(node)


def _of_reply(node: Node, approval: str, message: Sent) -> Report:
    report = reports.of_entry(node, message)
    for file in report["files"]:
        file["path"] = node.world.files.path_of(message.id, file["name"])
    return {**report, "id": approval, "message_id": message.id.hex()}
