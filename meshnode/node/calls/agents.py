"""Peers.

Calls about agents.

What a shell's Tab can offer. It is answered from what the node knows now, and asks no other machine.
"""

from typing import Literal

from meshnode.core.addresses import HUMAN, parse_address
from meshnode.node.calls.base import CallAs, Context
from meshnode.node.calls.reports import Report
from meshnode.store import history
from meshnode.thin.errors import Refused


class Peers(CallAs):
    async def run(self, context: Context) -> Report:
        await context.node.sessions.sweep()
        await context.node.dialler.settled()
        await context.node.as_guest.try_now(context.node.contacts.hosts)
        return self.caller(context).peers()


class Describe(CallAs):
    new_name: str | None = None
    about: str | None = None

    async def run(self, context: Context) -> Report:
        caller = self.caller(context)
        await caller.open_mailbox()
        await caller.describe(self.new_name, self.about)
        agents: list[Report] = caller.peers()["agents"]
        return next(agent for agent in agents if agent["address"] == caller.address)


class Retire(CallAs):
    mailbox: str

    async def run(self, context: Context) -> Report:
        self.require_owner(context, "Which agents there are is for this machine's owner to decide.")
        node, own_name = context.node, context.node.members.own_name
        agent, machine = parse_address(self.mailbox)
        name = node.mailboxes.current(agent)
        await node.sessions.sweep()
        if machine not in (None, own_name):
            raise Refused("bad_address", f"Run this on {machine}, where that mailbox is.")
        if name == HUMAN or name not in node.mailboxes.folders:
            raise Refused("no_such_mailbox", f"There is no agent named {name} here. `meshnode peers` lists them.")
        if node.grants.granted(name):
            raise Refused("name_in_use", f"{name} is hosted. `meshnode host` lists the grants, and --off ends one.")
        if node.sessions.at(name) or node.readers.has_listener(name) or node.readers.is_watched(name):
            raise Refused("name_in_use", f"{name} has a session, or a reader that waits for mail. End that first.")
        await node.mailboxes.retire(name)
        return {"address": f"{name}@{own_name}"}


_LATEST_IDS = 15
_ID_DIGITS = 8  # any six would do


class Suggest(CallAs):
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
