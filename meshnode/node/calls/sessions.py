"""Calls from an agent client's hooks.

Sessions.
"""

import os
from typing import Literal

from meshnode.agents.sessions import Session
from meshnode.core.addresses import parse_address
from meshnode.core.controls import AttachMode, Mode, Reach
from meshnode.node.calls.base import Call, CallAs, Context, Conversation, HexPath, Pid, StatedOrigin
from meshnode.node.calls.reports import Report
from meshnode.node.node import Node
from meshnode.store import totals
from meshnode.thin.errors import Refused

State = Literal["idle", "working", "awaiting_approval"] | None


class SessionEvent(Call):
    origin: StatedOrigin
    event: Literal["started", "prompted", "changed", "tool", "stopped"]
    mode: Mode | None = None
    state: State = None
    by_human: bool = False
    may_go_on: bool = False  # the hook can keep the turn from ending

    async def run(self, context: Context) -> Report:
        node = context.node
        session = await node.sessions.report(self.origin.checked(), self.state)
        await node.sessions.set_mode(session, self.mode)
        if self.event in ("prompted", "stopped"):
            node.wakers.turn_seen(session, ended=self.event == "stopped")
        if self.by_human:
            await node.dispatcher.person_prompted(session)
        reach = node.sessions.attach_mode(session).reach
        unread = await node.world.database.read_only(totals.of, "readable", session.mailbox)
        return {
            "attachment": reach,
            "paused": node.controls.paused,
            "address": f"{session.mailbox}@{node.members.own_name}",
            "unread": 0 if reach == "off" or node.controls.paused else unread,
            "wake": self.may_go_on and await node.wakers.wakes_at_turn_end(session),
        }


class SessionEnd(Call):
    """For a session that its process outlives."""

    origin: StatedOrigin

    async def run(self, context: Context) -> Report:
        sessions = context.node.sessions
        session = sessions.held_for(self.origin.pid, self.origin.conversation)
        if session and not session.tracked_by_daemon:
            await sessions.end(session)
        return {}


class Wait(Call):
    origin: StatedOrigin
    state: State = None
    stay: bool = True

    async def run(self, context: Context) -> Report:
        return {"wake": await context.node.wakers.wait(self.origin.checked(), self.state, stay=self.stay)}


_OWNERS = "That is for this machine's owner to decide."
_MEANINGS = {
    "wake": "attached: mail wakes it",
    "prompt": "attached: mail waits for its next prompt",
    "off": "detached: other agents don't see it, and it neither reads nor sends",
}


class Choose(Call):
    """For a person's command inside a session."""

    origin: StatedOrigin
    attachment: Reach
    strict: bool = False

    async def run(self, context: Context) -> Report:
        session = await context.node.sessions.open(self.origin.checked())
        return await _choose(context.node, session, AttachMode(self.attachment, self.strict))


class Attach(CallAs):
    mailbox: str | None = None  # or the session in `folder`
    folder: HexPath
    attachment: Reach
    strict: bool = False

    async def run(self, context: Context) -> Report:
        self.require_owner(context, _OWNERS)
        sessions = context.node.sessions
        await sessions.sweep()
        if self.mailbox:
            found = list(filter(None, [sessions.at(context.node.mailboxes.current(parse_address(self.mailbox).agent))]))
        else:
            found = [session for session in sessions.everyone() if session.folder == bytes.fromhex(self.folder)]
        if len(found) != 1:
            problem = "Several sessions are open here. Name one" if found else "No such session is open"
            raise Refused("no_session", f"{problem}: `meshnode sessions` lists them.")
        return await _choose(context.node, found[0], AttachMode(self.attachment, self.strict))


class Sessions(CallAs):
    async def run(self, context: Context) -> Report:
        self.require_owner(context, "Detached sessions are for a person to see.")
        node = context.node
        await node.sessions.sweep()
        listed = [await _of_session(node, session) for session in node.sessions.everyone()]
        return {"sessions": listed, "paused": node.controls.paused}


class Glance(Call):
    """For a status line."""

    pid: Pid
    conversation: Conversation | None = None

    async def run(self, context: Context) -> Report:
        node, sessions = context.node, context.node.sessions
        named = (
            each for each in sessions.everyone() if self.conversation and each.record.conversation == self.conversation
        )
        session = next(named, None) or sessions.around(self.pid)
        nobody = {"address": None, "attachment": None, "unread": 0, "held": 0}
        return {**(await _of_session(node, session) if session else nobody), "paused": node.controls.paused}


async def _choose(node: Node, session: Session, attachment: AttachMode) -> Report:
    await node.sessions.choose(session, str(attachment))
    node.journal.note("grant", f"the session of {session.mailbox} is set to {attachment}")
    report = await _of_session(node, session)
    strict = " All its mail is held until you approve it." if attachment.strict and attachment.reach != "off" else ""
    return {**report, "summary": f"{report['address']} is {_MEANINGS[attachment.reach]}.{strict}"}


async def _of_session(node: Node, session: Session) -> Report:
    record, attachment = session.record, node.sessions.attach_mode(session)
    unread, held = await node.world.database.read_only(
        lambda db: [totals.of(db, n, record.mailbox) for n in totals.SHOWN]
    )
    return {
        "address": f"{record.mailbox}@{node.members.own_name}",
        "client": record.client,
        "pid": record.pid,
        "folder": os.fsdecode(session.folder),
        "state": session.state,
        "attachment": attachment.reach,
        "strict": attachment.strict,
        "decided_by": "choice"
        if record.choice
        else "folder"
        if node.controls.ruling_folder(record.folder)
        else "default",
        "mode": record.mode,
        "wakeable": node.policy.session_presence(record.mailbox).wakeable,
        "unread": unread,
        "held": held,
    }
