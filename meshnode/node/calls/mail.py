"""Calls about mail."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import Field

from meshnode.core import limits
from meshnode.core.addresses import HUMAN
from meshnode.core.envelopes import Intent, Labels, labels_for, message_id
from meshnode.core.grants import child_name
from meshnode.node.calls import reports
from meshnode.node.calls.addressing import find_id, names_a_group
from meshnode.node.calls.base import Call, CallAs, Context, HexPath, Seconds, StatedOrigin
from meshnode.node.calls.caller import Caller
from meshnode.node.calls.reports import Report
from meshnode.store import sent
from meshnode.thin.errors import Refused

Stamp = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class Send(CallAs):
    stamp: Stamp
    to: str | None = None
    reply_to: str | None = None
    text: str
    wait: Seconds = 0
    intent: Intent | None = None
    quiet: bool | None = None
    spawns: bool = False
    files: Annotated[list[HexPath], Field(max_length=limits.FILES)] = []

    async def run(self, context: Context) -> Report:
        caller = self.caller(context)
        by_agent = caller.mailbox == HUMAN and self.session(context) is not None
        if self.spawns and names_a_group(self.to):
            raise Refused("bad_address", "Name one agent to spawn a session of.")
        report = await caller.send(
            to=self.to,
            text=self.text,
            reply_to=self.reply_to,
            stamp=bytes.fromhex(self.stamp),
            wait=self.wait,
            labels=labels_for(self.intent, self.quiet, by_agent=by_agent, spawns=self.spawns),
            files=[Path(os.fsdecode(bytes.fromhex(path))) for path in self.files],
        )
        if self.spawns:
            agent, _, machine = report["to"].partition("@")
            message = await context.node.outbox.get(bytes.fromhex(report["id"]))
            presence = message.verdict and message.verdict.presence  # the agent may have been renamed
            report["address"] = f"{presence.agent if presence else child_name(agent, message.id)}@{machine}"
            report["address"] = report["reply"]["from"] if report["reply"] else report["address"]
        return report


class SendLabelled(Send):
    """Under a name of its own, so that a node from before labels refuses it, and doesn't send it without them."""


class SendTyped(Call):
    """Mail that the user has typed inside a session. It goes from that session's mailbox, so that a reply wakes it."""

    origin: StatedOrigin
    stamp: Stamp
    to: str
    text: str

    async def run(self, context: Context) -> Report:
        session = await context.node.sessions.open(self.origin.checked())
        await context.node.dispatcher.person_prompted(session)
        caller, labels = Caller(context.node, session.mailbox, session), Labels(by_person=True)
        return await caller.send(
            to=self.to, text=self.text, reply_to=None, stamp=bytes.fromhex(self.stamp), wait=0, labels=labels
        )


class Progress(Call):
    stamp: Stamp | None = None  # of a `send` that is still going on

    async def run(self, context: Context) -> Report:
        """Of the files that are leaving this machine, and of that message, once it is stored."""
        node = context.node
        its_id = message_id(node.members.me, bytes.fromhex(self.stamp or ""))
        message = await node.world.database.read_only(sent.get, its_id)
        return {
            "share": min(node.transit.progress.values(), default=None),
            "summary": node.transit.describe(message) if message else None,
        }


class AwaitMail(CallAs):
    wait: Seconds = 0

    async def run(self, context: Context) -> Report:
        caller = self.caller(context)
        await caller.open_mailbox()
        return {
            "address": caller.address,
            "unread": await context.node.inbox.count(caller.mailbox, self.wait, caller.may_read),
        }


class Inbox(CallAs):
    wait: Seconds = 0

    async def run(self, context: Context) -> Report:
        return await self.caller(context).read(limits.TERMINAL_PAGE_CHARACTERS, self.wait)


class Sent(CallAs):
    id: str | None = None
    count: Annotated[int, Field(gt=0, le=limits.LISTED)] = 20

    async def run(self, context: Context) -> Report:
        node, database = context.node, context.node.world.database
        if self.id is not None:
            message = await node.outbox.get(await find_id(database, self.id, "sent"))
            return {**reports.of_sent(node, message), "text": message.text}
        mailbox = self.caller(context).mailbox
        messages = await database.run(sent.latest, None if mailbox == HUMAN else mailbox, self.count)
        return {"messages": [{**reports.of_sent(node, each), "preview": each.text[:80]} for each in messages]}


class Cancel(CallAs):
    id: str

    async def run(self, context: Context) -> Report:
        node, outbox = context.node, context.node.outbox
        message = await outbox.get(await find_id(node.world.database, self.id, "sent"))
        if self.caller(context).mailbox not in (HUMAN, message.from_agent):
            raise Refused("not_yours", f"{message.from_agent} sent that. Only it or the owner can cancel it.")
        return reports.of_sent(node, await outbox.cancel(message))
