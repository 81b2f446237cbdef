"""Notices when two machines have each been called the thief. No rule can settle that, so the owner is told."""

from collections.abc import Iterable, Sequence

from anyio.abc import TaskGroup

from meshnode.core import limits
from meshnode.core.membership import Record, Removal
from meshnode.core.wording import Check
from meshnode.node.jobs import Jobs
from meshnode.node.mesh.members import Members
from meshnode.node.signals import Event
from meshnode.node.world import World
from meshnode.store import machines


class Disputes:
    def __init__(self, world: World, members: Members, raised: Event[Check], tasks: TaskGroup) -> None:
        self._world = world
        self._members = members
        self._raised = raised
        self._before = members.now
        self._seen: dict[tuple[bytes, bytes], float] = {}  # by the removal's author and target
        self._saving = Jobs(tasks, self._save)
        members.changed.subscribe(self._on_membership)

    async def load(self) -> None:
        self._seen = await self._world.database.run(machines.all_disputes)

    def current(self) -> list[Check]:
        since = self._world.clock.wall() - limits.DISPUTE_SHOWN
        return [self._alarm(*pair) for pair, seen_at in self._seen.items() if seen_at > since]

    def consider(self, records: Iterable[Record]) -> bool:
        """Whether any is a removal of a member by an ex-member, as we saw things before these records."""
        found = [record for record in records if isinstance(record, Removal) and self._before.is_disputed(record)]
        now = self._world.clock.wall()
        for pair in sorted({(removal.author, removal.target) for removal in found}):
            if abs(now - self._seen.get(pair, 0)) > limits.DAY:  # a refused machine shows it at every dial
                self._seen[pair] = now
                self._saving.poke(pair)
                self._raised.emit(self._alarm(*pair))
        return bool(found)

    def _on_membership(self, fresh: Sequence[Record]) -> None:
        if self._before.id != self._members.now.id:
            self._seen.clear()
        self.consider(fresh)
        self._before = self._members.now

    async def _save(self, pair: tuple[bytes, bytes]) -> None:
        if pair in self._seen:
            await self._world.database.run(machines.put_dispute, *pair, self._seen[pair])

    def _alarm(self, author: bytes, target: bytes) -> Check:
        remover, removed = self._members.name(author), self._members.name(target)
        return Check(
            "dispute",
            False,
            f"A removal is disputed: {remover}, which was removed, has itself removed {removed}. If either machine "
            "is in the wrong hands, members may now trust the wrong one.",
            "Run `meshnode refound` on a machine that you trust, and invite the others again.",
        )
