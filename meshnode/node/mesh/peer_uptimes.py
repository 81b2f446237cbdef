"""How long each machine has been linked to this one, which ranks it as a relay, and when it last was."""

from meshnode.node.mesh.links import Links
from meshnode.node.world import Clock
from meshnode.store.machines import PeerUptime


class PeerUptimes:
    def __init__(self, clock: Clock, links: Links, saved: dict[bytes, PeerUptime]) -> None:
        self._clock = clock
        self._links = links
        self._machines = saved
        self._counted_to: dict[bytes, float] = {}
        links.opened.subscribe(lambda link: self._count(link.peer))
        links.closed.subscribe(lambda link: self._count(link.peer))

    def current(self) -> dict[bytes, PeerUptime]:
        for machine in list(self._counted_to):
            self._count(machine)
        return dict(self._machines)

    def relays_for(self, recipient: bytes) -> list[bytes]:
        """The members that we could give a copy now, those most often online first."""
        machines = self.current()
        candidates = [machine for machine in self._links.machines() if machine != recipient]
        return sorted(candidates, key=lambda machine: (-machines[machine].linked_seconds, machine))

    def _count(self, machine: bytes) -> None:
        now = self._clock.elapsed()
        before = self._machines.get(machine, PeerUptime(0, 0)).linked_seconds
        self._machines[machine] = PeerUptime(before + now - self._counted_to.pop(machine, now), self._clock.wall())
        if self._links.to(machine):
            self._counted_to[machine] = now
