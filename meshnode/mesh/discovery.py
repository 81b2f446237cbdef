"""Runs the finders that discover where other machines are, and passes what they find to the dialler."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import anyio
from anyio.abc import TaskGroup

from meshnode.core import limits
from meshnode.errors import Refused
from meshnode.mesh.dialler import Dialler, Hints
from meshnode.mesh.links import Links
from meshnode.mesh.members import Members
from meshnode.net.network import Beacon, Finder, Missing
from meshnode.runtime.jobs import Jobs
from meshnode.runtime.world import World

log = logging.getLogger(__name__)


@dataclass(eq=False, repr=False)
class Discovery:
    """Keeps each finder running with the current mesh and addresses, and has it search while a member is missing."""

    _world: World
    _tasks: TaskGroup
    _members: Members
    _hints: Hints
    _links: Links
    _dialler: Dialler

    def __post_init__(self) -> None:
        self._network = self._world.network
        self._finders = self._world.finders
        self._runs: dict[Finder, anyio.CancelScope] = {}
        self._secret = b""  # the one with which the finders were last started
        self._searching = Jobs(self._tasks, self._search, gather=limits.RETRY_FIRST)

    def start(self) -> None:
        for finder in self._finders:
            self._tasks.start_soon(self._keep_running, finder)

    def network_changed(self) -> None:
        for finder in self._finders:
            finder.network_changed()
        self._restart()
        self.search_soon()

    def membership_changed(self) -> None:
        if self._secret != self._members.discovery_secret:  # this machine is in another mesh now
            self._restart()
        self.search_soon()

    def search_soon(self) -> None:
        for finder in self._finders:
            self._searching.poke(finder)

    async def locate(self, is_wanted: Callable[[bytes], bool]) -> str | None:
        """Return an endpoint at which any finder finds a node with the wanted TLS key, or None."""
        for finder in self._finders:
            if endpoint := await finder.locate(is_wanted):
                return endpoint
        return None

    def _restart(self) -> None:
        for scope in self._runs.values():
            scope.cancel()

    async def _keep_running(self, finder: Finder) -> None:
        pause = limits.RETRY_FIRST
        while True:
            self._secret = self._members.discovery_secret
            own = Beacon(machine=self._members.me, endpoints=self._network.endpoints())
            with anyio.CancelScope() as self._runs[finder]:
                try:
                    await finder.run(self._secret, own, partial(self._heard, finder))
                    await anyio.sleep_forever()
                except Exception as error:  # the mesh works without discovery
                    log.warning("discovery failed: %r", error)
                    await anyio.sleep(pause)
                    pause = min(2 * pause, limits.RETRY_LONGEST)
                    continue
            pause = limits.RETRY_FIRST

    async def _heard(self, finder: Finder, beacon: Beacon) -> None:
        if beacon.machine in self._members.others:
            await self._learn(finder, beacon)
            self._dialler.try_now(beacon.machine)  # even at its old address, it may just have come back

    async def _search(self, finder: Finder) -> None:
        await self._dialler.settled()
        if self._missing() and await finder.search(self._missing, partial(self._learn, finder)):
            raise Refused("not_found")  # so that the job is retried, after a growing pause

    async def _learn(self, finder: Finder, beacon: Beacon) -> None:
        await self._dialler.learn(beacon.machine, finder.source, beacon.endpoints)

    def _missing(self) -> list[Missing]:
        members = self._members
        return [
            Missing(machine, members.name(machine), members.card(machine).tls_key, self._hints.endpoints(machine))
            for machine in members.others
            if not self._links.to(machine)
        ]
