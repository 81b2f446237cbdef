"""Reading mail. A read takes a lease, and only a lease that is settled as read consumes anything."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from sqlite3 import Connection
from typing import TypeVar

import anyio

from meshnode.node.jobs import Job
from meshnode.node.mail.office import Changes, Office
from meshnode.node.mail.owner.holds import Holds
from meshnode.node.signals import Event, Signals
from meshnode.store import inbox, totals
from meshnode.store.inbox import Message, Preface
from meshnode.thin.errors import Refused

K = TypeVar("K")
MayRead = Callable[[], bool]  # asked afresh throughout a wait


@dataclass(frozen=True)
class Lease:
    mailbox: str
    messages: list[Message]
    more: int  # unread messages that are not in it
    held: int
    blocked_asker: str | None = None  # who waits for this mailbox, while it waits itself


class Inbox:
    def __init__(self, office: Office, holds: Holds) -> None:
        self.changes = Signals[str]()  # by mailbox
        self.readers_changed = Event[str]()
        self.was_read = Event[str]()
        self._office = office
        self._holds = holds
        self._listeners = Counter[str]()
        self._watchers = Counter[str]()
        self._awaited = Counter[bytes]()
        self._renamed: dict[str, str] = {}  # for leases that were taken under the old name
        self._unrecorded: list[Message] = []  # shown, but not yet stored as read
        self._recording = Job(office.tasks, self._record)
        office.changed.subscribe(self._on_changes)
        office.controls.changed.subscribe(self.changes.notify_all)

    def has_listener(self, mailbox: str) -> bool:
        return mailbox in self._listeners

    def is_watched(self, mailbox: str) -> bool:
        return mailbox in self._watchers

    def rename(self, old: str, new: str) -> None:
        self._renamed = {name: new if now == old else now for name, now in self._renamed.items() if name != new}
        self._renamed[old] = new

    def awaited(self) -> frozenset[bytes]:
        """The messages whose replies have a reader waiting."""
        return frozenset(self._awaited)

    async def read(self, mailbox: str, characters: int, wait: float, may_read: MayRead, preface: Preface) -> Lease:
        def take(db: Connection) -> Lease:
            page = inbox.lease_page(db, mailbox, characters, preface)
            return Lease(mailbox, page, totals.of(db, "readable", mailbox), totals.of(db, "held", mailbox))

        with self._counted(self._listeners, mailbox, mailbox):
            self.was_read.emit(mailbox)
            return await self._lease(mailbox, wait, take, lambda lease: lease.messages, may_read)

    async def read_reply(self, mailbox: str, question: bytes, wait: float, may_read: MayRead, *, yields: bool) -> Lease:
        """The reply, or a notice that there will be none. A reply that is held ends the wait too, and is counted.

        A reader that can do nothing else meanwhile `yields` to one that waits for it, or neither would get on.
        """

        def take(db: Connection) -> Lease:
            reply = inbox.lease_reply(db, mailbox, question)
            may_yield = yields and not reply and not self.has_listener(mailbox)
            asker = inbox.blocked_asker(db, mailbox, question, self._office.world.clock.wall()) if may_yield else None
            return Lease(mailbox, reply, 0, inbox.held_replies(db, mailbox, question), asker)

        with self._counted(self._awaited, question, mailbox):
            return await self._lease(
                mailbox, wait, take, lambda it: it.messages or it.held or it.blocked_asker, may_read
            )

    async def count(self, mailbox: str, wait: float, may_read: MayRead = lambda: True) -> int:
        """Of the unread mail, once some of it would wake a session. It takes none."""

        def look(db: Connection) -> Lease:
            unread = (
                totals.of(db, "readable", mailbox) if inbox.newest_wake_sequence(db, mailbox, self.awaited()) else 0
            )
            return Lease(mailbox, [], unread, held=0)

        with self._counted(self._watchers, mailbox, mailbox):
            return (await self._lease(mailbox, wait, look, lambda lease: lease.more, may_read)).more

    async def consume(self, messages: Sequence[Message]) -> None:
        """If the store fails they stay leased, since offering them again would wake their reader without end."""
        try:
            await self._mark_read(messages)
        except Refused:
            self._unrecorded += messages
            self._recording.poke()
            raise

    async def release(self, messages: Sequence[Message]) -> None:
        if messages:
            await self._office.database.run(inbox.release, messages)
            self._on_changes(Changes(mailboxes={message.mailbox for message in messages}))

    async def _record(self) -> None:
        shown = list(self._unrecorded)
        await self._mark_read(shown)
        del self._unrecorded[: len(shown)]

    async def _mark_read(self, messages: Sequence[Message]) -> None:
        def move(db: Connection) -> None:
            for message in messages:
                inbox.move(db, message, "read", self._office.world.clock.wall())

        if messages:
            await self._office.database.run(move)
            senders = {message.sender for message in messages if not message.is_notice}
            self._office.changed.emit(Changes(mailboxes={m.mailbox for m in messages}, senders=senders))

    async def _lease(
        self,
        mailbox: str,
        wait: float,
        take: Callable[[Connection], Lease],
        until: Callable[[Lease], object],
        may_read: MayRead,
    ) -> Lease:
        """Nothing is awaited after the mail is taken, so a cancelled caller still gets the lease to settle."""
        deadline = anyio.current_time() + wait
        with self.changes.watch(mailbox) as changed:
            while True:
                taken = await self._screen_and_take(mailbox, take) if may_read() else Lease(mailbox, [], 0, 0)
                if until(taken) or anyio.current_time() >= deadline:
                    return taken
                await changed.wait(deadline - anyio.current_time())

    async def _screen_and_take(self, mailbox: str, take: Callable[[Connection], Lease]) -> Lease:
        if not self._holds.may_hold(holding := self._holds.holding_at(mailbox)):
            return await self._office.database.read_only(take)
        changes = Changes()

        def screen_and_take(db: Connection) -> Lease:
            self._holds.screen(db, mailbox, holding, changes)
            return take(db)

        taken = await self._office.database.run(screen_and_take)
        if changes.senders:
            self._office.changed.emit(changes)
        return taken

    @contextmanager
    def _counted(self, readers: Counter[K], subject: K, mailbox: str) -> Iterator[None]:
        readers[subject] += 1
        self.readers_changed.emit(mailbox)
        try:
            yield
        finally:
            readers[subject] -= 1
            if not readers[subject]:
                del readers[subject]
            self.readers_changed.emit(mailbox)

    def _on_changes(self, changes: Changes) -> None:
        for mailbox in sorted(changes.mailboxes):
            self.changes.notify(self._renamed.get(mailbox, mailbox))
