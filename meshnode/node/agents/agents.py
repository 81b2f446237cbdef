"""What happens to sessions, as their hooks and pipes report it, and what others are told of them."""

import anyio
from anyio.abc import TaskGroup

from meshnode.core.controls import Holding, holding
from meshnode.core.rosters import Presence
from meshnode.node.agents.hubs import DaemonWatch
from meshnode.node.agents.session import Origin, Session
from meshnode.node.agents.sessions import Sessions
from meshnode.node.agents.waking import Waker
from meshnode.node.mail.mail import Mail
from meshnode.node.signals import Signals
from meshnode.node.world import Process, World


class Agents:
    def __init__(self, world: World, mail: Mail, tasks: TaskGroup) -> None:
        self.sessions = Sessions(world, mail.office.controls, tasks)
        self.mailboxes = self.sessions.mailboxes
        self.turn_ended = Signals[int]()  # by the client's pid
        self._world = world
        self._mail = mail
        self._tasks = tasks
        self._wakers: dict[str, Waker] = {}  # by mailbox
        self._listed_early: dict[Process, float] = {}  # a client can list our tools before its first hook
        self.sessions.opened.subscribe(self._on_opened)
        self.hubs = DaemonWatch(world, self.sessions, self._waker_of, tasks)
        self.sessions.ended.subscribe(self._on_ended)
        self.sessions.renamed.subscribe(self._on_renamed)
        self.sessions.attachments_changed.subscribe(self._look_again)
        mail.inbox.was_read.subscribe(self._on_read)
        mail.inbox.readers_changed.subscribe(self._on_readers)

    def presence(self, mailbox: str) -> Presence:
        listening = self._mail.inbox.has_listener(mailbox)
        session = self.sessions.attached(mailbox)
        if session is None:
            return Presence(agent=mailbox, state="listening" if listening else "closed")
        return Presence(
            agent=mailbox,
            state="listening" if listening else "unresponsive" if self._wakers[mailbox].unheeded else session.state,
            wakeable=self._wakers[mailbox].can_wake,
            client=session.record.client,
            account=session.account,
        )

    def everyone(self) -> list[Presence]:
        """Mailboxes with a session come last, after the others in their order of use."""
        seen = filter(self.sessions.is_seen, self.mailboxes.folders)
        return [self.presence(name) for name in sorted(seen, key=self._wakers.__contains__)]

    async def open(self, origin: Origin) -> Session:
        return await self.sessions.open(self.hubs.completed(origin))

    async def report(self, origin: Origin, state: str | None) -> Session:
        session = await self.open(origin)
        await self.sessions.rebind(session, origin.conversation)
        if not session.tracked_by_daemon:
            self.sessions.set_state(session, state or session.state)
        return session

    def turn_seen(self, session: Session, *, ended: bool) -> None:
        if waker := self._wakers.get(session.mailbox):
            waker.schedule.turn_seen()
            waker.look_again()
        # Sessions of one process can share a pipe, and the reads of one that is still at work may yet be cancelled.
        others = [each for each in self.sessions.held_by(session.record.pid) if each is not session]
        if ended and all(each.state == "idle" for each in others):
            self.turn_ended.notify(session.record.pid)

    def is_one_off(self, session: Session) -> bool:
        return self.hubs.holder(session.record.client, session.record.pid, session.record.config_dir).one_off

    async def wakes_at_turn_end(self, session: Session) -> bool:
        waker = self._waker_of(session)
        if waker is None or waker.can_wake or self.is_one_off(session) or not await waker.wakes_at_turn_end():
            return False
        self.sessions.set_state(session, "working")
        return True

    async def human_prompted(self, session: Session) -> None:
        self._mail.office.turns.reset(session.mailbox)
        self._mail.office.chains.reset(session.mailbox)
        await self._mail.holds.release_for("turn_limit", session.mailbox)

    async def wait(self, origin: Origin, state: str | None, *, stay: bool) -> bool:
        session = await self.open(origin)
        if state and session.state == "open":  # we have restarted since the hook that armed this waiter
            self.sessions.set_state(session, state)
        waker = self._wakers.get(session.mailbox)
        return await waker.wait(stay=stay) if waker else False

    async def finds_waiter(self, session: Session) -> bool:
        waker = self._wakers.get(session.mailbox)
        return await waker.finds_waiter() if waker else False

    def has_pipe(self, session: Session) -> bool:
        return session.record.pid in self.turn_ended  # each pipe watches for that

    def tools_listed(self, pid: int) -> None:
        process = self._world.processes.find(pid)
        if session := self.sessions.of(process):
            self._wakers[session.mailbox].tools_listed(anyio.current_time())
        elif process:
            alive = {p: at for p, at in self._listed_early.items() if self._world.processes.find(p.pid) == p}
            self._listed_early = {process: anyio.current_time(), **alive}

    def holding_at(self, mailbox: str) -> Holding:
        if not (session := self.sessions.at(mailbox)):
            return Holding()
        strict = self.sessions.attachment(session).strict
        return holding(session.record.mode, strict=strict, trusts_members=self._world.preferences.trust_members)

    def _look_again(self) -> None:
        for waker in self._wakers.values():
            waker.look_again()

    def _waker_of(self, session: Session) -> Waker | None:
        return self._wakers[session.mailbox] if self.sessions.at(session.mailbox) is session else None

    def _on_opened(self, session: Session) -> None:
        self._wakers[session.mailbox] = waker = Waker(session, self._mail, self.sessions)
        if session.process in self._listed_early:
            waker.tools_listed(self._listed_early.pop(session.process))
        self._tasks.start_soon(waker.run)

    def _on_ended(self, session: Session) -> None:
        self._wakers.pop(session.mailbox).stop()
        self._mail.office.chains.reset(session.mailbox)
        if not self._world.processes.find(session.record.pid):  # or its pid, and the bell, are another's by now
            self._world.bells.remove(session.record.pid)

    def _on_renamed(self, old: str, new: str) -> None:
        self._mail.office.turns.rename(old, new)
        self._mail.office.chains.rename(old, new)
        self._mail.inbox.rename(old, new)
        if waker := self._wakers.pop(old, None):
            self._wakers[new] = waker
            waker.look_again()

    def _on_read(self, mailbox: str) -> None:
        if waker := self._wakers.get(mailbox):
            waker.schedule.inbox_read(anyio.current_time())

    def _on_readers(self, mailbox: str) -> None:
        self.sessions.changed.emit()
        if waker := self._wakers.get(mailbox):
            waker.look_again()
