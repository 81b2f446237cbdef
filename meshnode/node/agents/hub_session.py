"""Does for one conversation in a hub what hooks do for other sessions: seats it, keeps its state, and waits for it."""

import logging
from collections.abc import Callable
from dataclasses import replace

import anyio

from meshnode.core import limits
from meshnode.core.daemons import ClientDaemon, Sighting
from meshnode.node.agents.session import Origin, Session
from meshnode.node.agents.sessions import Sessions
from meshnode.node.agents.waking import Waker
from meshnode.thin.errors import Refused

log = logging.getLogger(__name__)

WakerOf = Callable[[Session], Waker | None]


class DaemonSession:
    def __init__(self, hub: ClientDaemon, conversation: str, sessions: Sessions, waker_of: WakerOf) -> None:
        self.conversation = conversation
        self.state: str | None = None
        self._hub = hub
        self._sessions = sessions
        self._waker_of = waker_of
        self._until_change = anyio.CancelScope()
        self._until_closed = anyio.CancelScope()  # a hub may never answer for a conversation that is closing

    def tell(self, state: str) -> None:
        if state != self.state:
            self.state = state
            self._until_change.cancel()
        if state == "closed":
            self._until_closed.cancel()

    async def run(self, origin_in: Callable[[bytes, bytes], Origin]) -> None:
        """Until the conversation closes. `origin_in` takes its folder and its client's config folder."""
        if self.conversation not in await self._hub.conversations():
            self.state = self.state or "closed"
        elif sighting := await self._look():
            self.state = self.state or sighting.state  # whatever we were told meanwhile is no older
            if session := await self._assign_mailbox(origin_in(sighting.folder, sighting.config_dir)):
                await self._keep(session)
        if self.state != "closed" and not self._until_closed.cancel_called:
            with anyio.CancelScope() as self._until_closed:
                await anyio.sleep_forever()
        if session := self._sessions.held_for(self._hub.pid, self.conversation):
            await self._sessions.end(session)

    async def _look(self) -> Sighting | None:
        with anyio.CancelScope() as self._until_closed:
            return await self._hub.look_at(self.conversation)
        return None

    async def _assign_mailbox(self, origin: Origin) -> Session | None:
        if self.state == "idle" and not self._sessions.held_for(origin.pid, self.conversation):
            origin = replace(origin, follows=await self._predecessor(origin))
        try:
            return None if self.state == "closed" else await self._sessions.open(origin)
        except Refused as refusal:
            if refusal.reason != "reserved_name":
                raise
            log.warning("a %s session gets no mail: %s", origin.client, refusal)
            return None

    async def _predecessor(self, origin: Origin) -> str | None:
        """A hub doesn't say which window shows what. One that has moved on to a new conversation soon drops the old."""
        neighbours = [each for each in self._sessions.held_by(origin.pid) if each.folder == origin.folder]
        with anyio.move_on_after(limits.DAEMON_HANDOVER) as self._until_change:
            while neighbours:
                if gone := [each for each in neighbours if self._sessions.at(each.mailbox) is not each]:
                    return gone[0].record.conversation
                await self._sessions.next_ending()
        return None

    async def _keep(self, session: Session) -> None:
        may_wake = self._hub.may_wake()  # the settings that a session has started with are the ones that hold for it
        try:
            while self.state and self.state != "closed" and (waker := self._waker_of(session)):
                may_wake = may_wake and self._hub.may_wake()
                session.tracked_by_daemon = True
                waker.promise_waiter(may_wake)
                if session.state not in ("open", self.state):
                    waker.schedule.turn_seen()
                self._sessions.set_state(session, self.state)
                if await self._is_woken(waker if may_wake and self.state == "idle" else None):
                    await self._wake(session)
        finally:
            session.tracked_by_daemon = False
            if waker := self._waker_of(session):
                waker.promise_waiter(False)

    async def _is_woken(self, waker: Waker | None) -> bool:
        """False at the next change of state."""
        with anyio.CancelScope() as self._until_change:
            if waker is None:
                await anyio.sleep_forever()
            else:
                await anyio.sleep(limits.DAEMON_SETTLE)
                return await waker.wait(stay=True)
        return False

    async def _wake(self, session: Session) -> None:
        try:
            with anyio.CancelScope() as self._until_closed:
                if self._hub.may_wake():
                    await self._hub.wake(self.conversation)
        except Refused as refusal:  # a reminder follows, unless the session has just closed
            log.info("could not wake %s: %s", session.mailbox, refusal)
