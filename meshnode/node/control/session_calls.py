"""Calls from an agent client's hooks."""

from typing import Literal

from meshnode.core.controls import Mode
from meshnode.node.actions.reports import Report
from meshnode.node.control.call import Call, Context, StatedOrigin
from meshnode.store import totals

State = Literal["idle", "working", "awaiting_approval"] | None


class SessionEvent(Call):
    call = "session"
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

    call = "session_end"
    origin: StatedOrigin

    async def run(self, context: Context) -> Report:
        sessions = context.node.sessions
        session = sessions.held_for(self.origin.pid, self.origin.conversation)
        if session and not session.tracked_by_daemon:
            await sessions.end(session)
        return {}


class Wait(Call):
    call = "wait"
    origin: StatedOrigin
    state: State = None
    stay: bool = True

    async def run(self, context: Context) -> Report:
        return {"wake": await context.node.wakers.wait(self.origin.checked(), self.state, stay=self.stay)}
