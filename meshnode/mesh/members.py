"""Keeps the current membership in memory, in step with the store."""

import logging
from collections.abc import Callable, Iterable, Sequence
from sqlite3 import Connection
from typing import TYPE_CHECKING

import anyio

from meshnode.core.identity import Card, Identity, Signed
from meshnode.core.membership import Admission, Membership, Record, Removal, found, read_record, record_id, remove
from meshnode.errors import Refused
from meshnode.runtime.owner import Journal
from meshnode.runtime.world import World
from meshnode.store import facts, machines

if TYPE_CHECKING:
    from meshnode.node.dispatch import Dispatcher

log = logging.getLogger(__name__)


class Members:
    """This machine's identity, and the current `Membership`, which is `now`. Every new record goes through here."""

    def __init__(
        self, world: World, dispatcher: "Dispatcher", journal: Journal, identity: Identity, membership: Membership
    ) -> None:
        self.identity = identity
        self.me = identity.key
        self.now = membership
        self.discovery_secret = b""
        self.writing = anyio.Lock()  # held from deciding on a record until it is stored
        self._database = world.database
        self._dispatcher = dispatcher
        self._journal = journal

    async def load(self) -> None:
        self.discovery_secret = await self._database.run(facts.get, "discovery_secret", b"")

    def __contains__(self, key: bytes) -> bool:
        """Return whether a machine is a member. Once this machine has been removed, no machine counts as one."""
        return key in self.now.members and self.me in self.now.members

    @property
    def others(self) -> list[bytes]:
        return [key for key in self.now.members if key != self.me and key in self]

    @property
    def own_name(self) -> str:
        return self.name(self.me)

    def name(self, key: bytes) -> str:
        return self.now.name_of(key)

    def card(self, key: bytes) -> Card:
        if key not in self:
            raise Refused("not_a_member")
        return self.now.members[key].card

    def require_membership(self) -> None:
        if self.me not in self:
            raise Refused(
                "removed",
                "This machine was removed from its mesh. `meshnode join` with a new invite brings it back.",
            )

    def unseen(self, signed: Iterable[Signed]) -> list[Record]:
        """Return those of the records that are new to us and have a good signature."""
        fresh = {}
        for each in signed:
            if record_id(each) not in self.now.records:
                try:
                    fresh[record_id(each)] = read_record(each)
                except Refused as refusal:
                    log.warning("refused a membership record: %s", refusal.code)
        return list(fresh.values())

    async def merge(self, fresh: Sequence[Record]) -> None:
        """Store the records from a peer that are new and worth keeping."""
        if fresh:
            async with self.writing:
                await self.commit(self.now.worth_keeping([r for r in fresh if r.id not in self.now.records]))

    async def commit(self, fresh: Sequence[Record], along_with: Callable[[Connection], None] | None = None) -> None:
        """Store records, in one transaction with `along_with`, and announce them. The caller holds `writing`."""

        def store(db: Connection) -> None:
            machines.add_records(db, fresh)
            if along_with:
                along_with(db)

        if fresh:
            await self._database.run(store)
            self.now = self.now.with_records(fresh)
            self._log_records(fresh)
            self._dispatcher.membership_changed(fresh)

    async def replace(self, membership: Membership, discovery_secret: bytes) -> None:
        """Switch to another mesh."""
        await self._database.run(machines.replace_mesh, membership.records.values(), discovery_secret)
        self.now, self.discovery_secret = membership, discovery_secret
        self._dispatcher.membership_changed([])

    def removal_of(self, target: bytes, *, with_invited: bool) -> Record:
        """Sign a removal of `target`. With `with_invited`, it also removes the machines that `target` admitted."""
        self.require_membership()
        if target != self.me and not self.now.is_full(self.me):
            raise Refused("limited_member", "A limited member can't remove another machine. Ask a full member.")
        # If the target admitted this machine, that admission is always kept, or we would remove ourselves.
        keep = [admission for admission in self.now.chain(self.me) if admission.author == target]
        return remove(self.identity, self.now.id, target, keep if with_invited else self.now.admissions_by(target))

    def _log_records(self, fresh: Sequence[Record]) -> None:
        for record in fresh:
            author = self.name(record.author)
            if isinstance(record, Admission) and record.card.key in self:
                self._journal.note("pairing", f"{author} has admitted {self.name(record.card.key)} ({record.role})")
            elif isinstance(record, Removal) and record.target in self.now.removals:
                self._journal.note("grant", f"{author} has removed {self.name(record.target)}")


async def load_membership(world: World, identity: Identity, name: str) -> Membership:
    """Return the stored membership, or found a new mesh if this machine's key is not in it.

    A machine that is still alone also founds a new mesh when `name` has changed, since its card holds its name.
    """
    stored = [read_record(signed) for signed in await world.database.run(machines.all_records)]
    known = Membership(stored) if stored else None
    if not known or not known.was_admitted(identity.key):
        stored = [found(identity, name, world.random.randbytes(16))]
        await world.database.run(machines.replace_mesh, stored, world.random.randbytes(32))
    elif len(stored) == 1 and not known.has_name(name):
        stored = [found(identity, name, world.random.randbytes(16))]
        await world.database.run(machines.replace_records, stored)
    return Membership(stored)
