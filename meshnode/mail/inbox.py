"""Hands unread mail to its reader.

A read only takes a lease, which hides the mail from other readers. The mail becomes read when the reader confirms
that it was shown. A lease is kept in memory, so after a crash the mail is simply unread again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from sqlite3 import Connection
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from meshnode.agents.mailboxes import Readers
from meshnode.agents.policy import Policy
from meshnode.agents.waking import Wakers
from meshnode.errors import Refused
from meshnode.mail.approvals import Holds
from meshnode.runtime.changes import Changes
from meshnode.runtime.jobs import Job
from meshnode.runtime.world import World
from meshnode.store import inbox, totals
from meshnode.store.database import Database
from meshnode.store.inbox import Message, Preface

if TYPE_CHECKING:
    from meshnode.node.dispatch import Dispatcher

MayRead = Callable[[], bool]  # asked again throughout a wait, since the owner may pause or detach meanwhile


@dataclass(frozen=True)
class Lease:
    """The messages that one read has taken, with counts of what is left in the mailbox."""

    mailbox: str
    messages: list[Message]
    more: int  # unread messages that are not in it
    held: int
    blocked_asker: str | None = None  # who waits for this mailbox, while it waits itself


@dataclass(eq=False, repr=False)
class Inbox:
    """Leases unread mail to readers. Mail counts as read only once its reader says that it was shown."""

    _world: World
    _database: Database
    _tasks: TaskGroup
    _dispatcher: "Dispatcher"
    _readers: Readers
    _wakers: Wakers
    _policy: Policy
    _holds: Holds

    def __post_init__(self) -> None:
        self._unrecorded: list[Message] = []  # shown, but not yet stored as read
        self._recording = Job(self._tasks, self._record)

    async def read(self, mailbox: str, characters: int, wait: float, may_read: MayRead, preface: Preface) -> Lease:
        """Lease the next page of a mailbox's unread mail, waiting up to `wait` seconds if there is none."""

        def take(db: Connection) -> Lease:
            filed = self._readers.just_filed.pop(mailbox, None)
            if filed and inbox.lease_if_alone(db, filed):
                return Lease(mailbox, [filed], 0, totals.of(db, "held", mailbox))
            page = inbox.lease_page(db, mailbox, characters, preface)
            return Lease(mailbox, page, totals.of(db, "readable", mailbox), totals.of(db, "held", mailbox))

        with self._readers.listening(mailbox):
            self._wakers.inbox_read(mailbox)
            return await self._lease(mailbox, wait, take, lambda lease: lease.messages, may_read)

    async def read_reply(self, mailbox: str, question: bytes, wait: float, may_read: MayRead, *, yields: bool) -> Lease:
        """Wait for the reply to one message, or for a notice that there will be none, and lease that.

        A reply that is held ends the wait too, and is counted in `held`. With `yields`, the wait also ends when another
        agent is waiting for this mailbox's answer, or two agents that ask each other at once would both be stuck.
        """

        def take(db: Connection) -> Lease:
            reply = inbox.lease_reply(db, mailbox, question)
            may_yield = yields and not reply and not self._readers.has_listener(mailbox)
            asker = inbox.blocked_asker(db, mailbox, question, self._world.clock.wall()) if may_yield else None
            return Lease(mailbox, reply, 0, inbox.held_replies(db, mailbox, question), asker)

        with self._readers.awaiting_reply(mailbox, question):
            return await self._lease(
                mailbox, wait, take, lambda it: it.messages or it.held or it.blocked_asker, may_read
            )

    async def count(self, mailbox: str, wait: float, may_read: MayRead = lambda: True) -> int:
        """Wait for mail that would wake a session, and return how many messages are unread. Nothing is leased."""

        def look(db: Connection) -> Lease:
            unread = (
                totals.of(db, "readable", mailbox)
                if inbox.newest_wake_sequence(db, mailbox, self._readers.awaited())
                else 0
            )
            return Lease(mailbox, [], unread, held=0)

        with self._readers.watching(mailbox):
            return (await self._lease(mailbox, wait, look, lambda lease: lease.more, may_read)).more

    async def consume(self, messages: Sequence[Message]) -> None:
        """Mark leased messages as read, which sends their senders a receipt.

        If the store fails, they stay leased and the write is retried, or they would wake their reader for ever.
        """
        try:
            await self._mark_read(messages)
        except Refused:
            self._unrecorded += messages
            self._recording.poke()
            raise

    async def release(self, messages: Sequence[Message]) -> None:
        """Give leased messages back unread, since their reader never saw them."""
        if messages:
            await self._database.run(inbox.release, messages)
            mailboxes = {message.mailbox for message in messages}
            self._readers.notify(mailboxes)
            self._wakers.notify(mailboxes)

    async def _record(self) -> None:
        shown = list(self._unrecorded)
        await self._mark_read(shown)
        del self._unrecorded[: len(shown)]

    async def _mark_read(self, messages: Sequence[Message]) -> None:
        def move(db: Connection) -> None:
            for message in messages:
                inbox.move(db, message, "read", self._world.clock.wall())

        if messages:
            await self._database.run(move)
            senders = {message.sender for message in messages if not message.is_notice}
            self._dispatcher.after_commit(Changes(mailboxes={m.mailbox for m in messages}, senders=senders))

    async def _lease(
        self,
        mailbox: str,
        wait: float,
        take: Callable[[Connection], Lease],
        until: Callable[[Lease], object],
        may_read: MayRead,
    ) -> Lease:
        """Call `take` whenever the mailbox changes, until its lease satisfies `until` or time is up.

        Nothing is awaited after the mail is taken, so even a caller that is cancelled gets the lease to settle.
        """
        deadline = anyio.current_time() + wait
        with self._readers.mail_changed.watch(mailbox) as changed:
            while True:
                taken = await self._screen_and_take(mailbox, take) if may_read() else Lease(mailbox, [], 0, 0)
                if until(taken) or anyio.current_time() >= deadline:
                    return taken
                await changed.wait(deadline - anyio.current_time())

    async def _screen_and_take(self, mailbox: str, take: Callable[[Connection], Lease]) -> Lease:
        """Hold whatever must wait for the owner, and then call `take`, in one transaction."""
        if not self._policy.may_hold(holding := self._policy.holding_at(mailbox)):
            return await self._database.read_only(take)
        changes = Changes()

        def screen_and_take(db: Connection) -> Lease:
            self._holds.screen(db, mailbox, holding, changes)
            return take(db)

        taken = await self._database.run(screen_and_take)
        if changes.senders:
            self._dispatcher.after_commit(changes)
        return taken
