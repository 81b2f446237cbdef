"""By which path each machine is reached, and how fast. Nothing is measured unless someone is watching."""

import math
from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup

from meshnode.core import limits
from meshnode.core.endpoints import all_are_local, is_loopback, join_endpoint, on_tailnet
from meshnode.net.frames import Slips
from meshnode.node.mesh.mesh import Mesh
from meshnode.thin.errors import Refused


class Paths:
    def __init__(self, mesh: Mesh, tasks: TaskGroup, on_measured: Callable[[], None]) -> None:
        self.round_trips: dict[bytes, float] = {}  # in seconds
        self._mesh = mesh
        self._tasks = tasks
        self._on_measured = on_measured
        self._tried_at: dict[bytes, float] = {}
        mesh.routes.changed.subscribe(self._forget)

    def kind(self, machine: bytes) -> str | None:
        """`loopback`, `lan`, `tailscale`, `internet` or `bridge`. None for this machine, or one that is away."""
        link = self._mesh.links.to(machine) or self._mesh.routes.outside_link(machine)
        if link:
            return kind_of_host(link.remote_host) if link.remote_host else None
        return "bridge" if machine != self._mesh.members.me and self._mesh.routes.exists(machine) else None

    async def measure(self) -> None:
        """Starts the round trips that are due, and waits a moment, or our own work would be timed with them."""
        mesh, now, endings = self._mesh, anyio.current_time(), []
        for machine in filter(mesh.routes.exists, mesh.directory.everyone() - {mesh.members.me}):
            if now - self._tried_at.get(machine, -math.inf) >= limits.WATCH_PULSE:
                self._tried_at[machine] = now
                endings.append(ended := anyio.Event())
                self._tasks.start_soon(self._go_round, machine, ended)
        with anyio.move_on_after(limits.WATCH_ROUND_TRIP):
            for ended in endings:
                await ended.wait()

    async def _go_round(self, machine: bytes, ended: anyio.Event) -> None:
        began = anyio.current_time()
        try:
            # Every release answers an empty list of receipts, a bridge passes it on, and nobody's disk is touched.
            await self._mesh.routes.ask(machine, Slips(slips=[]))
            self.round_trips[machine] = anyio.current_time() - began
        except Refused:
            self.round_trips.pop(machine, None)
        self._on_measured()
        ended.set()

    def _forget(self, machine: bytes) -> None:
        self.round_trips.pop(machine, None)
        self._tried_at.pop(machine, None)


def kind_of_host(host: str) -> str:
    # A listener on both families sees an IPv4 peer as ::ffff:192.168.1.5.
    endpoint = join_endpoint(host.removeprefix("::ffff:"), 0)
    if is_loopback(endpoint):
        return "loopback"
    if on_tailnet(endpoint):
        return "tailscale"
    return "lan" if all_are_local([endpoint]) else "internet"
