"""Keeps the finder running with the current mesh's secret and this machine's current addresses.

Searches the tailnet for members whose address on it we have never been told.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from meshnode.core import limits
from meshnode.core.endpoints import host_of
from meshnode.mesh.dialler import Dialler, Hints
from meshnode.mesh.links import Links
from meshnode.mesh.members import Members
from meshnode.net.network import Beacon, Finder
from meshnode.net.sweeping import Sweep
from meshnode.net.tailnet import Status, Tailnet
from meshnode.runtime.jobs import Job
from meshnode.runtime.world import World
from meshnode.thin.errors import Refused

log = logging.getLogger(__name__)


class Discovery:
    """Keeps the finder running with the current mesh's secret and this machine's current addresses."""

    def __init__(self, world: World, members: Members, dialler: Dialler) -> None:
        self._members = members
        self._dialler = dialler
        self._network = world.network
        self._scope = anyio.CancelScope()
        self._secret = b""

    def restart(self) -> None:
        self._scope.cancel()

    async def run(self, finder: Finder) -> None:
        pause = limits.RETRY_FIRST
        while True:
            self._secret = self._members.discovery_secret
            own = Beacon(machine=self._members.me, endpoints=self._network.endpoints())
            with anyio.CancelScope() as self._scope:
                try:
                    await finder.run(self._secret, own, self._found)
                    await anyio.sleep_forever()
                except Exception as error:  # the mesh works without it
                    log.warning("discovery failed: %r", error)
                    await anyio.sleep(pause)
                    pause = min(2 * pause, limits.RETRY_LONGEST)
                    continue
            pause = limits.RETRY_FIRST

    async def _found(self, beacon: Beacon) -> None:
        if beacon.machine in self._members.others:
            await self._dialler.learn(beacon.machine, "mdns", beacon.endpoints)
            self._dialler.try_now(beacon.machine)  # even at its old address, it may just have come back

    def restart_if_mesh_changed(self) -> None:
        if self._secret != self._members.discovery_secret:
            self.restart()


class _Rest(NamedTuple):
    """A device is left alone for a while after a visit. A node that starts there meanwhile will look for us."""

    until: float
    length: float
    hopeful: bool  # it is a likely one, and didn't answer


class TailnetSearch:
    """Searches the tailnet for members whose address on it we have never been told."""

    def __init__(
        self,
        world: World,
        tasks: TaskGroup,
        members: Members,
        hints: Hints,
        links: Links,
        dialler: Dialler,
        tailnet: Tailnet,
    ) -> None:
        self._members = members
        self._hints = hints
        self._links = links
        self._dialler = dialler
        self._network = world.network
        self._tailnet = tailnet
        self._rests: dict[str, _Rest] = {}
        self._searching = Job(tasks, self._search, gather=limits.RETRY_FIRST)

    def restart(self) -> None:
        """On a new network, a device that was silent may answer."""
        self._rests = {address: rest for address, rest in self._rests.items() if not rest.hopeful}
        self._searching.poke()

    def search_soon(self) -> None:
        self._searching.poke()

    async def find(self, is_wanted: Callable[[bytes], bool]) -> str | None:
        """The endpoint of a node that isn't a member yet, by its TLS key."""
        endpoints: list[str] = []

        async def found(endpoint: str, tls_key: bytes) -> None:
            if is_wanted(tls_key):
                endpoints.append(endpoint)
                scope.cancel()

        with anyio.move_on_after(limits.SWEEP_FOR_INVITER) as scope:
            status = await self._tailnet.look(peers=True)
            await Sweep(self._network, found).run(status.peers, status.own.owner, ())
        return endpoints[0] if endpoints else None

    async def _search(self) -> None:
        await self._dialler.settled()
        if not self._tailnet.status.running or all(map(self._links.to, self._members.others)):
            return
        status = await self._tailnet.look(peers=True)
        if self._lost(status):
            await self._sweep(status)
        if self._lost(status):
            raise Refused("not_on_the_tailnet")

    async def _sweep(self, status: Status) -> None:
        async def found(endpoint: str, tls_key: bytes) -> None:
            for machine in self._members.others:
                if self._members.card(machine).tls_key == tls_key:
                    await self._dialler.learn(machine, "tailnet", [endpoint])
            if not self._lost(status):
                scope.cancel()

        sweep, resting = Sweep(self._network, found), self._resting()
        due = [device for device in status.peers if device.addresses[0] not in resting]
        with anyio.CancelScope() as scope:
            await sweep.run(due, status.own.owner, set(map(self._members.name, self._lost(status))))
        if not scope.cancel_called:  # or some of their ports may not have had their turn
            for address, answered in sweep.answered.items():
                self._rest(address, hopeful=not answered and address in sweep.likely)

    def _resting(self) -> set[str]:
        return {address for address, rest in self._rests.items() if rest.until > anyio.current_time()}

    def _rest(self, address: str, *, hopeful: bool) -> None:
        longer = 4 * self._rests[address].length if address in self._rests else limits.SWEEP_AGAIN_FIRST
        length = min(longer, limits.SWEEP_AGAIN_LONGEST) if hopeful else limits.SWEEP_AGAIN_LONGEST
        self._rests[address] = _Rest(anyio.current_time() + length, length, hopeful)

    def _lost(self, status: Status) -> list[bytes]:
        """The members with no link, and no known address among the tailnet's devices."""
        addresses = {address for device in (status.own, *status.devices.values()) for address in device.addresses}
        return [
            machine
            for machine in self._members.others
            if not self._links.to(machine) and addresses.isdisjoint(map(host_of, self._hints.endpoints(machine)))
        ]
