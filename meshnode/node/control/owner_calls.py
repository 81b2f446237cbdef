"""The owner's controls over sessions and the node."""

import os
from typing import Annotated

from pydantic import Field

from meshnode.agents.sessions import Session
from meshnode.core import limits
from meshnode.core.addresses import agent_name, machine_name, parse_address
from meshnode.core.controls import DEFAULT_INSTRUCTION, AttachMode, Reach
from meshnode.core.texts import one_line
from meshnode.core.wire import Word
from meshnode.node.actions.reports import Report
from meshnode.node.control.call import Call, CallAs, Context, Conversation, HexPath, Pid, StatedOrigin
from meshnode.node.node import Node
from meshnode.store import owner, totals
from meshnode.store.owner import Whose
from meshnode.thin.errors import Refused

_OWNERS = "That is for this machine's owner to decide."
_MEANINGS = {
    "wake": "attached: mail wakes it",
    "prompt": "attached: mail waits for its next prompt",
    "off": "detached: other agents don't see it, and it neither reads nor sends",
}


class Choose(Call):
    """For a person's command inside a session."""

    call = "choose"
    origin: StatedOrigin
    attachment: Reach
    strict: bool = False

    async def run(self, context: Context) -> Report:
        session = await context.node.sessions.open(self.origin.checked())
        return await _choose(context.node, session, AttachMode(self.attachment, self.strict))


class Attach(CallAs):
    call = "attach"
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
    call = "sessions"

    async def run(self, context: Context) -> Report:
        self.require_owner(context, "Detached sessions are for a person to see.")
        node = context.node
        await node.sessions.sweep()
        listed = [await _of_session(node, session) for session in node.sessions.everyone()]
        return {"sessions": listed, "paused": node.controls.paused}


class Glance(Call):
    """For a status line."""

    call = "glance"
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


class Allow(CallAs):
    call = "allow"
    folder: HexPath | None = None  # or only list
    attachment: Reach | None = None  # or remove
    strict: bool = False

    async def run(self, context: Context) -> Report:
        self.require_owner(context, _OWNERS)
        controls = context.node.controls
        if self.folder:
            folder = bytes.fromhex(self.folder)
            if not (self.attachment or folder in controls.folder_rules):
                raise Refused("no_such_rule", f"{os.fsdecode(folder)} has no rule. See `meshnode allow --list`.")
            await controls.rule(folder, AttachMode(self.attachment, self.strict) if self.attachment else None)
        rules = [
            {"folder": os.fsdecode(folder), "attachment": rule.reach, "strict": rule.strict}
            for folder, rule in sorted(controls.folder_rules.items())
        ]
        return {"rules": rules, "otherwise": controls.attach_mode(None, None).reach}


class Instruct(CallAs):
    call = "instruct"
    sender: str | None = None  # or everyone
    text: str | None = None  # or only list; empty removes

    async def run(self, context: Context) -> Report:
        self.require_owner(context, "A standing instruction is the user's own word.")
        node = context.node
        if self.text is not None:
            text = one_line(self.text, limits.STANDING_CHARACTERS, "A standing instruction")
            await node.controls.instruct(self._whose(node), text)
            node.journal.note("grant", f"the standing instruction for {_named(node, self._whose(node))} has changed")
        known = {(b"", ""): DEFAULT_INSTRUCTION} | node.controls.instructions
        return {"instructions": [{"from": _named(node, whose), "text": text} for whose, text in sorted(known.items())]}

    def _whose(self, node: Node) -> Whose:
        if not self.sender:
            return b"", ""
        agent, at, machine = self.sender.rpartition("@")
        return node.directory.find(machine_name(machine)), agent_name(agent) if at else ""


class NotePreference(CallAs):
    call = "note_preference"
    setting: Word
    on: bool

    async def run(self, context: Context) -> Report:
        self.require_owner(context, _OWNERS)
        context.node.journal.note("control", f"{self.setting} is turned {'on' if self.on else 'off'}")
        await context.node.journal.flush()
        return {}


class Pause(CallAs):
    call = "pause"
    off: bool
    guests_only: bool = False

    async def run(self, context: Context) -> Report:
        node = context.node
        if not self.off:  # anyone may pull the brake
            self.require_owner(context, _OWNERS)
        await node.controls.switch(off=self.off, guests_only=self.guests_only)
        if self.guests_only and not self.off:
            await node.holds.release_for("guests_off")
        return {"paused": node.controls.paused, "guests_off": node.controls.guests_off}


class Log(CallAs):
    call = "log"
    count: Annotated[int, Field(gt=0, le=limits.JOURNAL_LINES)] = 50
    event: Word | None = None

    async def run(self, context: Context) -> Report:
        self.require_owner(context, "The log is for a person to read.")
        await context.node.journal.flush()
        lines = await context.node.world.database.run(owner.latest_lines, self.count, self.event)
        return {"events": [line._asdict() for line in lines]}


async def _choose(node: Node, session: Session, attach_mode: AttachMode) -> Report:
    await node.sessions.choose(session, str(attach_mode))
    node.journal.note("grant", f"the session of {session.mailbox} is set to {attach_mode}")
    report = await _of_session(node, session)
    strict = " All its mail is held until you approve it." if attach_mode.strict and attach_mode.reach != "off" else ""
    return {**report, "summary": f"{report['address']} is {_MEANINGS[attach_mode.reach]}.{strict}"}


async def _of_session(node: Node, session: Session) -> Report:
    record, attach_mode = session.record, node.sessions.attach_mode(session)
    unread, held = await node.world.database.read_only(
        lambda db: [totals.of(db, n, record.mailbox) for n in totals.SHOWN]
    )
    return {
        "address": f"{record.mailbox}@{node.members.own_name}",
        "client": record.client,
        "pid": record.pid,
        "folder": os.fsdecode(session.folder),
        "state": session.state,
        "attachment": attach_mode.reach,
        "strict": attach_mode.strict,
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


def _named(node: Node, whose: Whose) -> str:
    machine, agent = whose
    return f"{agent}@" * bool(agent) + node.directory.name(machine) if machine else "everyone"
