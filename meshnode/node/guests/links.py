"""The links to our guests and hosts. They carry mail, and what a host says of the agents that it shares."""

from collections.abc import Awaitable, Callable

from meshnode.core import limits
from meshnode.core.sharing import Side
from meshnode.net.frames import Frame, FrameStream
from meshnode.net.link import Link
from meshnode.node.mesh.mesh import Mesh
from meshnode.node.signals import Event


class OutsideLinks:
    def __init__(self, mesh: Mesh) -> None:
        self.opened = Event[Link]()
        self.all: list[Link] = []  # oldest first
        self._mesh = mesh
        mesh.routes.outside_link = self.to
        mesh.directory.changed.subscribe(self._close_ended)
        mesh.controls.changed.subscribe(self._close_ended)

    def to(self, machine: bytes, side: Side | None = None) -> Link | None:
        found = (link for link in reversed(self.all) if link.peer == machine and side in (None, link.principal))
        return next((link for link in found if not link.ended), None)

    async def hold(
        self, frames: FrameStream, peer: bytes, side: Side, hear: Callable[[Link, Frame], Awaitable[None]]
    ) -> None:
        """Runs a link until it ends. An older one may be dead, and if it isn't, one is enough."""
        if older := self.to(peer, side):
            older.close("replaced")
        self.all.append(link := Link(frames, peer, side))
        link.backlog_limit = limits.GUEST_BACKLOG_BYTES
        self._close_ended()
        try:
            self.opened.emit(link)
            self._mesh.routes.changed.emit(peer)
            await link.run(hear, self._mesh.routes.serve)
        finally:
            self.all.remove(link)
        self._mesh.routes.changed.emit(peer)

    def _close_ended(self) -> None:
        mesh = self._mesh
        for link in self.all:
            if link.principal == "guest":
                is_welcome = bool(mesh.contacts.share_of(link.peer)) and not mesh.controls.guests_off
            else:
                is_welcome = link.peer in mesh.contacts.hosts
            if not (is_welcome and mesh.directory.is_outsider(link.peer)):
                link.close("ended")
