"""Checks whether mail would wake each session, and whether the session could then read it."""

from dataclasses import dataclass

import anyio

from meshnode.agents.policy import Policy
from meshnode.agents.sessions import Session, Sessions
from meshnode.agents.waking import Wakers
from meshnode.clients.checks import wake_advice
from meshnode.core import limits
from meshnode.core.wording import Check
from meshnode.runtime.owner import Controls
from meshnode.runtime.world import World


@dataclass(frozen=True)
class WakeProbe:
    """Checks whether mail would wake each open session."""

    world: World
    controls: Controls
    sessions: Sessions
    wakers: Wakers
    policy: Policy

    async def run(self) -> list[Check]:
        """Return one check for each open session. While the node is paused, return only that finding."""
        if self.controls.paused:
            detail = "meshnode is paused, so no mail is read and nothing is woken."
            return [Check("wake", False, detail, "Run `meshnode resume`.")]
        await self.sessions.sweep()
        sessions = self.sessions.everyone()
        found: dict[Session, Check] = {}

        async def examine(session: Session) -> None:
            found[session] = await self._wake(session)

        async with anyio.create_task_group() as tasks:
            for session in sessions:
                tasks.start_soon(examine, session)
        return [found[session] for session in sessions] or [Check("wake", True, "No session is open.")]

    async def _wake(self, session: Session) -> Check:
        """Follow one session's wake from the owner's choice to its tools, and report the first thing in the way."""
        name = session.mailbox
        if (reach := self.sessions.attach_mode(session).reach) != "wake":
            how = "is detached" if reach == "off" else "waits for its next prompt"
            detail = f"{name} {how}, by its owner's choice."
            return Check("wake", True, detail, f"`meshnode attach {name}` lets mail wake it.")
        if session.record.client == "mcp":
            detail = f"The client of {name} has no way to be woken: it sees mail when it calls `inbox`."
            return Check("wake", True, detail)
        if session.record.shared:
            return await self._wake_by_daemon(session)
        if not await self.wakers.finds_waiter(session):
            return self._without_waiter(session)
        with anyio.move_on_after(limits.DOCTOR_WAIT):  # the node may have only just started
            while not self.wakers.has_pipe(session):  # noqa: ASYNC110
                await anyio.sleep(limits.DOCTOR_POLL)
            return self._wakeable(session)
        detail = f"{name} can be woken, but could not read its mail: the meshnode tools are not connected."
        return Check("wake", False, detail, "In that session, type `/mcp` and reconnect meshnode.")

    def _without_waiter(self, session: Session) -> Check:
        """Say why no hook is waiting to wake a session, and whether that is a fault."""
        name, pid = session.mailbox, session.record.pid
        advice = wake_advice(session.record.client)
        if advice.start_waiter:
            detail = f"{name} has no waiter just now, so it sees mail only as a turn ends."
            return Check("wake", True, detail, advice.start_waiter)
        if self.world.bells.exists(pid):
            cause = "no hook is waiting, and its bell goes unanswered, as when another plugin watches files too"
            cure = f"Prompt the session once. If this comes back: {advice.restart}"
            return Check("wake", False, f"{name} can't be woken: {cause}.", cure)
        if session.state != "open":
            example = f" as with `{advice.one_off}`," if advice.one_off else ""
            return Check("wake", True, f"{name} is a one-off run,{example} which is never woken.")
        return Check("wake", False, f"{name} can't be woken: none of its hooks has run.", advice.restart)

    async def _wake_by_daemon(self, session: Session) -> Check:
        """Check a session that is woken through its client's daemon, and not by a waiting hook."""
        name, record = session.mailbox, session.record
        holder = self.sessions.holder(record.client, record.pid, record.config_dir)
        if holder.one_off:
            return Check("wake", True, f"{name} is a one-off run, which is never woken.")
        if holder.address is None:
            detail = f"{name} runs without its client's daemon, so it sees mail only as a turn ends."
            return Check("wake", True, detail, wake_advice(record.client).start_daemon)
        with anyio.move_on_after(limits.DOCTOR_WAIT):  # the node may have only just started
            while not session.tracked_by_daemon:  # noqa: ASYNC110
                await anyio.sleep(limits.DOCTOR_POLL)
        if self.policy.session_presence(name).wakeable:
            return self._wakeable(session)
        if session.tracked_by_daemon:
            detail = f"{name} was opened with waking off, so it sees mail only as a turn ends."
            return Check(
                "wake",
                True,
                detail,
                f"To have it woken, run `meshnode connect {record.client}`, agree to waking, and restart it.",
            )
        cause = (
            f"{name} can't be woken: its client's daemon doesn't answer, or doesn't show it with the meshnode tools."
        )
        return Check("wake", False, cause, f"Run `meshnode connect {record.client}`, then restart the session.")

    def _wakeable(self, session: Session) -> Check:
        """Describe a session that a wake would reach, with anything that may still keep it from its mail."""
        name, state = session.mailbox, self.policy.session_presence(session.mailbox).state
        if state == "awaiting_approval":
            detail = f"{name} is stopped at a permission prompt."
            return Check("wake", True, detail, "Answer that, and its mail follows.")
        if state == "unresponsive":
            detail = f"{name} has been woken several times, and has not read its mail."
            return Check("wake", True, detail, "Look at its window for an error, and tell it to call the `inbox` tool.")
        if self.sessions.attach_mode(session).strict:
            detail = f"{name} can be woken, but is strict, so all its mail is held for you."
            return Check("wake", True, detail, f"`meshnode attach {name}` ends that.")
        return Check("wake", True, f"{name} can be woken.")
