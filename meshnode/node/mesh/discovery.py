"""Keeps the finder running with the current mesh's secret and this machine's current addresses."""

import logging
from collections.abc import Sequence

import anyio

from meshnode.core import limits
from meshnode.core.membership import Record
from meshnode.net.network import Beacon, Finder, Network
from meshnode.node.mesh.dialler import Dialler
from meshnode.node.mesh.hints import Hints
from meshnode.node.mesh.members import Members

log = logging.getLogger(__name__)


class Discovery:
    def __init__(self, network: Network, members: Members, hints: Hints, dialler: Dialler) -> None:
        self._network = network
        self._members = members
        self._hints = hints
        self._dialler = dialler
        self._scope = anyio.CancelScope()
        self._secret = b""
        members.changed.subscribe(self._on_membership)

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
            await self._hints.learn(beacon.machine, "mdns", beacon.endpoints)
            self._dialler.try_now(beacon.machine)  # even at its old address, it may just have come back

    def _on_membership(self, _: Sequence[Record]) -> None:
        if self._secret != self._members.discovery_secret:
            self.restart()
