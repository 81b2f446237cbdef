"""This machine's mailboxes, with their folders and former names, kept in step with the store.

Which mailbox a new session gets.
"""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from itertools import takewhile
from sqlite3 import Connection
from typing import TYPE_CHECKING, TypeVar

from meshnode.core.addresses import HUMAN, POSTMASTER, name_for_folder, numbered
from meshnode.runtime.jobs import Signals
from meshnode.runtime.world import World
from meshnode.store import mailboxes, totals
from meshnode.thin.errors import Refused

if TYPE_CHECKING:
    from meshnode.node.dispatch import Dispatcher


class Mailboxes:
    """This machine's mailboxes, with their folders and former names, kept in step with the store."""

    def __init__(self, world: World, dispatcher: "Dispatcher") -> None:
        self.folders: dict[str, bytes | None] = {}  # of every mailbox
        self.former_names: dict[str, str] = {}  # with the mailbox that each leads to
        self.unlisted: set[str] = set()  # they were retired, or only detached sessions have had them
        self._world = world
        self._dispatcher = dispatcher

    async def load(self) -> None:
        self.folders = await self._world.database.run(mailboxes.folders)
        self.former_names = await self._world.database.run(mailboxes.former_names)
        self.unlisted = await self._world.database.run(mailboxes.unlisted)
        await self.make(HUMAN)

    def current(self, name: str) -> str:
        return self.former_names.get(name, name)

    async def make(self, name: str) -> None:
        """Or lists it, if it exists."""
        refuse_reserved(name)
        if self.current(name) not in self.folders:
            await self._world.database.run(mailboxes.put, name, None, self._world.clock.wall())
            self.folders.setdefault(name, None)
            self._dispatcher.agents_changed()
        elif name in self.unlisted:
            await self.list(name)

    async def list(self, name: str) -> None:
        await self._world.database.run(mailboxes.set_listed, name, True)
        self.unlisted.discard(name)
        self._dispatcher.agents_changed()

    async def retire(self, name: str) -> None:
        """Nobody sees it or can write to it, until it is used again. Its history stays."""

        def retire(db: Connection) -> None:
            if totals.of(db, "unread", name) or totals.of(db, "held", name):
                cure = f"`meshnode inbox --as {name}` reads it, and `meshnode held` shows what is held."
                raise Refused("has_mail", f"{name} has mail that nobody has read. {cure}")
            mailboxes.set_listed(db, name, False)

        await self._world.database.run(retire)
        self.unlisted.add(name)
        self._dispatcher.agents_changed()

    async def rename(self, old: str, new: str) -> None:
        """Only for `Sessions.rename`, which moves the session along and announces it."""
        refuse_reserved(new)
        if old not in self.folders:
            raise Refused("name_taken", f"{old} has just been renamed.")

        def rename(db: Connection) -> tuple[dict[str, bytes | None], dict[str, str]]:
            if mailboxes.exists(db, new) or mailboxes.current_name(db, new) not in (old, new):
                raise Refused("name_taken", f"{new} is or was another agent's name here. Choose another.")
            mailboxes.rename(db, old, new)
            return mailboxes.folders(db), mailboxes.former_names(db)

        self.folders, self.former_names = await self._world.database.run(rename)


K = TypeVar("K")


class Readers:
    """Keeps count of the calls that are waiting for mail, and tells them when a mailbox has changed."""

    def __init__(self, dispatcher: "Dispatcher") -> None:
        self.mail_changed = Signals[str]()  # by mailbox
        self._dispatcher = dispatcher
        self._listeners = Counter[str]()
        self._watchers = Counter[str]()
        self._awaited = Counter[bytes]()
        self._renamed: dict[str, str] = {}  # for leases that were taken under the old name

    def has_listener(self, mailbox: str) -> bool:
        """Return whether a call is waiting to read this mailbox, so that its session needs no wake."""
        return mailbox in self._listeners

    def is_watched(self, mailbox: str) -> bool:
        """Return whether `meshnode wait`, which reads nothing, is waiting at this mailbox."""
        return mailbox in self._watchers

    def awaited(self) -> frozenset[bytes]:
        """Return the ids of the messages for whose replies a call is waiting."""
        return frozenset(self._awaited)

    def listening(self, mailbox: str) -> AbstractContextManager[None]:
        return self._counted(self._listeners, mailbox, mailbox)

    def watching(self, mailbox: str) -> AbstractContextManager[None]:
        return self._counted(self._watchers, mailbox, mailbox)

    def awaiting_reply(self, mailbox: str, question: bytes) -> AbstractContextManager[None]:
        return self._counted(self._awaited, question, mailbox)

    def notify(self, mailboxes: Iterable[str]) -> None:
        """Tell the readers and the wakers of these mailboxes to look at the store again."""
        for mailbox in sorted(mailboxes):
            self.mail_changed.notify(self._renamed.get(mailbox, mailbox))

    def rename(self, old: str, new: str) -> None:
        self._renamed = {name: new if now == old else now for name, now in self._renamed.items() if name != new}
        self._renamed[old] = new

    @contextmanager
    def _counted(self, readers: Counter[K], subject: K, mailbox: str) -> Iterator[None]:
        readers[subject] += 1
        self._dispatcher.readers_changed(mailbox)
        try:
            yield
        finally:
            readers[subject] -= 1
            if not readers[subject]:
                del readers[subject]
            self._dispatcher.readers_changed(mailbox)


def refuse_reserved(name: str | None) -> None:
    if name == POSTMASTER:
        raise Refused("reserved_name", f"{POSTMASTER} is the name of the node's own notices. Choose another.")


def name_for_request(asked_for: str, taken: Collection[str]) -> str:
    return next(name for name in numbered(asked_for) if name not in taken)


def name_in_folder(
    folder: bytes,
    folders: Mapping[str, bytes | None],
    taken: Collection[str],
    last_held: str | None,
    has_unread: Callable[[str], bool],
) -> str:
    """`folders` has every mailbox. One that belongs to another folder is never given, whatever its name."""
    stem = name_for_folder(os.fsdecode(os.path.basename(folder)))
    reserved = {HUMAN, POSTMASTER, *taken}
    existing = takewhile(lambda name: name in folders or name in reserved, numbered(stem))
    free = [name for name in existing if name not in reserved and folders[name] in (folder, None)]
    if last_held and last_held not in reserved and folders.get(last_held) == folder:
        return last_held
    if free:
        # Mail that was left for a second session would otherwise wait until two are open again.
        return next(filter(has_unread, free), free[0])
    return next(name for name in numbered(stem) if name not in folders and name not in reserved)
