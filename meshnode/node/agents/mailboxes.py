"""This machine's mailboxes, with their folders and former names, kept in step with the store."""

from sqlite3 import Connection

from meshnode.core.addresses import HUMAN, POSTMASTER
from meshnode.node.signals import Event
from meshnode.node.world import World
from meshnode.store import mailboxes, totals
from meshnode.thin.errors import Refused


class Mailboxes:
    def __init__(self, world: World) -> None:
        self.changed = Event[()]()
        self.folders: dict[str, bytes | None] = {}  # of every mailbox
        self.former_names: dict[str, str] = {}  # with the mailbox that each leads to
        self.unlisted: set[str] = set()  # they were retired, or only detached sessions have had them
        self._world = world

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
            self.changed.emit()
        elif name in self.unlisted:
            await self.list(name)

    async def list(self, name: str) -> None:
        await self._world.database.run(mailboxes.set_listed, name, True)
        self.unlisted.discard(name)
        self.changed.emit()

    async def retire(self, name: str) -> None:
        """Nobody sees it or can write to it, until it is used again. Its history stays."""

        def retire(db: Connection) -> None:
            if totals.of(db, "unread", name) or totals.of(db, "held", name):
                cure = f"`meshnode inbox --as {name}` reads it, and `meshnode held` shows what is held."
                raise Refused("has_mail", f"{name} has mail that nobody has read. {cure}")
            mailboxes.set_listed(db, name, False)

        await self._world.database.run(retire)
        self.unlisted.add(name)
        self.changed.emit()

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


def refuse_reserved(name: str | None) -> None:
    if name == POSTMASTER:
        raise Refused("reserved_name", f"{POSTMASTER} is the name of the node's own notices. Choose another.")
