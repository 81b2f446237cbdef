"""Wakes one session when it has unread mail: through its waiter, or by ringing its bell to get one."""

import logging
import math

import anyio

from meshnode.core import limits
from meshnode.core.pacing import WakeSchedule
from meshnode.node.agents.session import Session
from meshnode.node.agents.sessions import Sessions
from meshnode.node.mail.mail import Mail
from meshnode.node.signals import Signal
from meshnode.store import inbox

log = logging.getLogger(__name__)


class _Waiter:
    def __init__(self) -> None:
        self.released = anyio.Event()
        self.woken = False


class Waker:
    def __init__(self, session: Session, mail: Mail, sessions: Sessions) -> None:
        self.schedule = WakeSchedule()
        self.unheeded = False  # every reminder has been given, and the mail is still unread
        self._session = session
        self._mail = mail
        self._world = mail.office.world
        self._sessions = sessions
        self._presence_changed = sessions.changed
        self._scope = anyio.CancelScope()
        self._changed = Signal()
        self._waiter: _Waiter | None = None
        self._next_waiter = anyio.Event()
        self._announced = 0  # the ticket of the newest mail that a wake has been given for
        # A hub has shown that a session has the tools before it waits for it.
        self._tools_ready_at = anyio.current_time() + (0 if session.record.shared else limits.TOOLS_WAIT)
        self._rung_at = -math.inf
        self._unanswered_rings = 0
        self._waiter_promised = False

    @property
    def may_wake(self) -> bool:
        return self._sessions.attachment(self._session).reach == "wake" and not self._mail.office.controls.paused

    @property
    def can_wake(self) -> bool:
        if not self.may_wake:
            return False
        if self._waiter or self._waiter_promised:
            return True
        return self._unanswered_rings < limits.BELL_TRIES and self._has_bell()

    def promise_waiter(self, promised: bool) -> None:
        """Says whether one will come by itself whenever the session is idle."""
        self._waiter_promised = promised
        self._presence_changed.emit()

    def look_again(self) -> None:
        self._changed.notify()

    def tools_listed(self, at: float) -> None:
        """A turn that starts before this would find no `inbox` tool."""
        self._tools_ready_at = min(self._tools_ready_at, at + limits.TOOLS_SETTLE)
        self.look_again()

    async def wait(self, *, stay: bool) -> bool:
        """Whether this waiter is to wake its session. The newest is the only one. It needn't `stay` to be asked."""
        self._release_waiter()
        self._waiter = waiter = _Waiter()
        self._unanswered_rings = 0
        self._next_waiter.set()
        self._next_waiter = anyio.Event()
        self._presence_changed.emit()
        self.look_again()
        try:
            with anyio.move_on_after(math.inf if stay else limits.BRIEF_WAIT):
                await waiter.released.wait()
            return waiter.woken
        finally:
            if self._waiter is waiter:
                self._waiter = None
                self.look_again()
            self._presence_changed.emit()

    async def finds_waiter(self) -> bool:
        """Rings for one if need be. A waiter that finds no mail starts no turn."""
        if self._waiter or self._waiter_promised:
            return True
        came = self._next_waiter
        if self._has_bell():
            self._world.bells.ring(self._session.record.pid)
        with anyio.move_on_after(limits.DOCTOR_WAIT):
            await came.wait()
        return came.is_set()

    async def wakes_at_turn_end(self) -> bool:
        """For a session that no waiter can wake: whether its turn is to go on, for mail that is new to it."""
        mailbox = self._session.mailbox
        newest = await self._world.database.read_only(inbox.newest_wake_sequence, mailbox, self._mail.inbox.awaited())
        if self.can_wake or not self.may_wake or newest <= self._announced or self._mail.inbox.has_listener(mailbox):
            return False
        await self._count_wake(anyio.current_time(), newest)
        return True

    def stop(self) -> None:
        self._scope.cancel()
        self._release_waiter()

    async def run(self) -> None:
        with self._scope:
            while True:
                await self._watch(self._session.mailbox)

    async def _watch(self, mailbox: str) -> None:
        """Until its session is renamed."""
        with self._mail.inbox.changes.watch(mailbox) as self._changed:
            while mailbox == self._session.mailbox:
                try:
                    next_look = await self._step()
                except Exception:  # a session must not go deaf for one fault
                    log.exception("could not look for mail to wake for")
                    next_look = anyio.current_time() + limits.RETRY_LONGEST
                await self._changed.wait(next_look - anyio.current_time())

    async def _step(self) -> float:
        """Does what is due, and returns when to look again."""
        mailbox, readers = self._session.mailbox, self._mail.inbox
        if readers.has_listener(mailbox) or not ((self._waiter or self._has_bell()) and self.may_wake):
            return math.inf
        newest = await self._world.database.read_only(inbox.newest_wake_sequence, mailbox, readers.awaited())
        now, new_mail = anyio.current_time(), newest > self._announced
        due = max(self.schedule.due(new_mail=new_mail), self._tools_ready_at) if newest else math.inf
        if self.unheeded != (newest > 0 and due == math.inf):
            self.unheeded = not self.unheeded
            self._presence_changed.emit()
        if now < due:
            return due
        if not self.may_wake:
            return math.inf
        if not self._waiter:
            return self._ring(now)
        self._waiter.woken = True
        self._release_waiter()
        await self._count_wake(now, newest)
        return now

    async def _count_wake(self, now: float, newest: int) -> None:
        mailbox = self._session.mailbox
        self.schedule.woken(now, new_mail=newest > self._announced)
        log.info("woke %s", mailbox)
        self._mail.office.journal.note("wake", mailbox)
        announced, self._announced = self._announced, max(self._announced, newest)
        for machine, agent in await self._world.database.run(inbox.correspondents, mailbox, announced):
            self._mail.office.turns.count(mailbox, machine, agent, self._world.clock.elapsed())

    def _has_bell(self) -> bool:
        return not self._session.record.shared and self._world.bells.exists(self._session.record.pid)

    def _ring(self, now: float) -> float:
        given_up = self._unanswered_rings >= limits.BELL_TRIES
        pause = limits.RETRY_LONGEST if given_up else limits.BELL_INTERVAL
        if now >= self._rung_at + pause:
            self._world.bells.ring(self._session.record.pid)
            self._rung_at = now
            self._unanswered_rings += 1
            self._presence_changed.emit()
        return self._rung_at + pause

    def _release_waiter(self) -> None:
        if self._waiter:
            self._waiter.released.set()
            self._waiter = None
