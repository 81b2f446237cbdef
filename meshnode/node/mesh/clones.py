"""Notices two live nodes with one key, and tells both. A restart or a restore has only one alive at a time."""

from contextlib import suppress

from anyio.abc import TaskGroup

from meshnode.core.wire import decode
from meshnode.core.wording import Check
from meshnode.net.frames import Outcome, Twins
from meshnode.net.link import Link
from meshnode.node.jobs import Jobs
from meshnode.node.mesh.links import Links
from meshnode.node.mesh.members import Members
from meshnode.node.mesh.routes import Routes
from meshnode.node.signals import Event
from meshnode.thin.errors import Refused


class Clones:
    def __init__(self, members: Members, links: Links, routes: Routes, raised: Event[Check], tasks: TaskGroup) -> None:
        self._members = members
        self._links = links
        self._raised = raised
        self._cloned: set[bytes] = set()  # other machines
        self._witnesses: set[bytes] = set()  # members that say so of this one
        self._checking = Jobs(tasks, self._check)
        routes.servers[Twins] = self._hear
        links.opened.subscribe(self._on_link)
        links.closed.subscribe(self._on_link)

    def current(self) -> list[Check]:
        own = [self._members.me] if self._witnesses else []
        return [self._alarm(machine) for machine in (*own, *sorted(self._cloned))]

    def _on_link(self, link: Link) -> None:
        if not self._links.to(link.peer):
            self._witnesses.discard(link.peer)
        if link.peer in self._cloned or len(self._links.one_per_run(link.peer)) > 1:
            self._checking.poke(link.peer)

    async def _check(self, machine: bytes) -> None:
        # All of these had begun before we asked, so if two answer they were alive at one time.
        seen = machine in self._cloned
        alive = [link for link in self._links.one_per_run(machine) if await _tell(link, Twins(seen=seen))]
        if (len(alive) > 1) == seen:
            return
        self._cloned ^= {machine}
        if not seen:
            self._raised.emit(self._alarm(machine))
        for link in alive:
            await _tell(link, Twins(seen=not seen))

    async def _hear(self, request: Twins, witness: bytes) -> Outcome:
        if request.seen and not self._witnesses:
            self._raised.emit(self._alarm(self._members.me))
        (self._witnesses.add if request.seen else self._witnesses.discard)(witness)
        return Outcome()

    def _alarm(self, machine: bytes) -> Check:
        name = self._members.name(machine)
        return Check(
            "clone",
            False,
            f"Two running nodes have the keys of {name}, as happens when a virtual machine or a home folder is "
            "copied. Each gets only some of its mail.",
            "On the copy, run `meshnode leave --copy`, and then join it with a new invite.",
        )


async def _tell(link: Link, request: Twins) -> bool:
    """Whether it has answered."""
    with suppress(Refused):
        decode(Outcome, await link.ask(request.pack()))
        return True
    return False
