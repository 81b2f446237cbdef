"""What only the owner can put right."""

import logging

from anyio.abc import TaskGroup

from meshnode.core.wording import Check
from meshnode.node.mesh.clones import Clones
from meshnode.node.mesh.disputes import Disputes
from meshnode.node.mesh.links import Links
from meshnode.node.mesh.members import Members
from meshnode.node.mesh.routes import Routes
from meshnode.node.signals import Event
from meshnode.node.world import World

log = logging.getLogger(__name__)


class Alarms:
    def __init__(self, world: World, members: Members, links: Links, routes: Routes, tasks: TaskGroup) -> None:
        self.raised = Event[Check]()
        self.disputes = Disputes(world, members, self.raised, tasks)
        self._clones = Clones(members, links, routes, self.raised, tasks)
        self._members = members
        self._was_member = members.me in members
        self.raised.subscribe(lambda alarm: log.warning("%s %s", alarm.detail, alarm.cure))
        members.changed.subscribe(lambda _: self._on_membership())

    def current(self) -> list[Check]:
        return [*self._removal(), *self.disputes.current(), *self._clones.current(), *self._unknown_records()]

    def _unknown_records(self) -> list[Check]:
        now = self._members.now
        authors = {record.author for record in now.records.values() if not record.understood}
        return [
            Check(
                "needs_upgrade",
                False,
                f"{name} has changed the membership in a way that this version doesn't understand.",
                f"Run `meshnode upgrade --from {name}`.",
            )
            for name in sorted(map(now.name_of, filter(now.is_full, authors)))
        ]

    def _on_membership(self) -> None:
        me = self._members.me
        left = any(removal.author == me for removal in self._members.now.removals.get(me, ()))
        if self._was_member and not left:
            for alarm in self._removal():
                self.raised.emit(alarm)
        self._was_member = me in self._members

    def _removal(self) -> list[Check]:
        members = self._members
        if members.me in members:
            return []
        removers = sorted({members.name(removal.author) for removal in members.now.removals.get(members.me, ())})
        how = f"by {' and '.join(removers)}" if removers else "along with the machine that invited it"
        cure = "`meshnode join` with a new invite brings it back, and `meshnode leave` starts a mesh of its own."
        return [Check("membership", False, f"This machine was removed from its mesh {how}.", cure)]
