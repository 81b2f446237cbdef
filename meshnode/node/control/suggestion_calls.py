"""What a shell's Tab can offer. It is answered from what the node knows now, and asks no other machine."""

from typing import Literal

from meshnode.core.addresses import HUMAN
from meshnode.node.actions.reports import Report
from meshnode.node.control.call import CallAs, Context
from meshnode.store import history

_LATEST_IDS = 15
_ID_DIGITS = 8  # any six would do


class Suggest(CallAs):
    call = "suggest"
    kind: Literal["addresses", "own_agents", "machines", "senders", "hosts", "shares", "received", "sent", "messages"]

    async def run(self, context: Context) -> Report:
        """Each value with a hint, in the node's own words."""
        caller = self.caller(context)
        peers = caller.peers()
        others = [each for each in peers["machines"] if not each["self"]]
        addresses = {each["address"]: each["state"] for each in peers["agents"]}
        match self.kind:
            case "addresses":
                values = addresses
            case "own_agents":
                values = {each.agent: each.state for each in context.node.profiles.everyone() if each.agent != HUMAN}
                if not self.session(context):  # the owner also sees those that are detached
                    values |= {each.mailbox: each.state for each in context.node.sessions.everyone()}
            case "machines":
                values = {each["name"]: "" for each in others if each["role"] in ("full", "limited")}
            case "senders":
                values = {each["name"]: "" for each in others} | addresses
            case "hosts":
                values = {each["name"]: "" for each in others if each["role"] == "host"}
            case "shares":
                shares = [] if self.session(context) else context.node.contacts.shares.values()
                values = {share.id.hex()[:_ID_DIGITS]: share.name for share in shares}
            case _:
                values = await self._ids(context, caller.mailbox, None if self.is_owners(context) else caller.mailbox)
        return {"values": values}

    async def _ids(self, context: Context, mailbox: str, reader: str | None) -> dict[str, str]:
        database, values = context.node.world.database, {}
        if self.kind != "sent":  # a reply is to one's own mail
            whose = mailbox if self.kind == "received" else reader
            for message_id, address in await database.run(history.latest, "inbox", whose, _LATEST_IDS):
                values[message_id.hex()[:_ID_DIGITS]] = f"from {address}"
        if self.kind != "received":
            for message_id, address in await database.run(history.latest, "sent", reader, _LATEST_IDS):
                values[message_id.hex()[:_ID_DIGITS]] = f"to {address}"
        return values
