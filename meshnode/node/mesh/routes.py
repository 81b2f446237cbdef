"""Gets a request to a machine: over our link to it, or through a member that has one."""

from collections.abc import Awaitable, Callable, Iterable
from random import Random
from typing import Any

from anyio.abc import TaskGroup

from meshnode.core import limits
from meshnode.core.wire import decode, encode
from meshnode.net.frames import FROM_OUTSIDERS, REQUESTS, Ask, Outcome, Reach, Request, parse
from meshnode.net.link import Link
from meshnode.node.jobs import Job
from meshnode.node.mesh.links import Links
from meshnode.node.mesh.members import Members
from meshnode.node.signals import Event
from meshnode.thin.errors import Refused

# Takes the request and the machine that handed it over.
Server = Callable[[Any, bytes], Awaitable[Outcome]]


class Routes:
    def __init__(self, members: Members, links: Links, random: Random, tasks: TaskGroup) -> None:
        self.changed = Event[bytes]()  # a way to that machine has opened or closed
        self.reach_heard = Event[Link]()  # for the first time on that link
        self.servers: dict[type[Request], Server] = {}
        self.outside_link: Callable[[bytes], Link | None] = lambda machine: None  # to a guest or a host
        self._members = members
        self._links = links
        self._random = random
        self._reach: dict[Link, set[bytes]] = {}
        self._untold: set[bytes] = set()  # machines whose link has opened or closed since we last said
        self._telling = Job(tasks, self._tell_peers, gather=limits.REACH_DELAY)
        links.hearers[Reach] = self._hear_reach
        links.serve = self.serve
        links.opened.subscribe(self._on_opened)
        links.closed.subscribe(self._on_closed)

    def exists(self, machine: bytes) -> bool:
        if machine not in self._members:
            return bool(self.outside_link(machine))
        return machine == self._members.me or bool(self._links.to(machine)) or self._is_bridged(machine)

    def bridges(self, machine: bytes) -> list[Link]:
        return [link for link, reach in self._reach.items() if machine in reach and not link.ended]

    def reaches(self, link: Link, machine: bytes) -> bool:
        return machine in self._reach.get(link, ())

    def reach_of(self, link: Link) -> int:
        """How many machines its peer has a link to."""
        return len(self._reach.get(link, ()))

    async def ask(self, machine: bytes, request: Request) -> Outcome:
        if machine == self._members.me:
            return await self.servers[type(request)](request, machine)
        if link := self._links.to(machine) or self.outside_link(machine):
            return decode(Outcome, await link.ask(request.pack()))
        if request.passes_through and (bridges := self.bridges(machine)):
            # At random, so that a retry can get past a bridge that doesn't work.
            return decode(Outcome, await self._random.choice(bridges).ask(request.pack(), onward_to=machine))
        raise Refused("no_route")

    async def serve(self, link: Link, ask: Ask) -> bytes:
        is_member = link.principal == "member"
        if not is_member and (ask.onward_to or ask.passed):
            raise Refused("not_a_member")
        if ask.onward_to:
            onward = self._links.to(ask.onward_to)
            if ask.passed or not onward:
                raise Refused("no_route")
            return await onward.ask(ask.request, passed=True)
        request = parse(ask.request, REQUESTS)
        if request is None:
            raise Refused("needs_upgrade")
        if not (is_member or isinstance(request, FROM_OUTSIDERS)):
            raise Refused("not_a_member")
        if ask.passed and not request.passes_through:
            raise Refused("out_of_turn")
        return encode(await self.servers[type(request)](request, link.peer))

    async def _hear_reach(self, link: Link, frame: Reach) -> None:
        first = link not in self._reach
        reach = self._reach.setdefault(link, set())
        opened = [machine for machine in frame.gained if not self.exists(machine)]
        reach.difference_update(frame.lost)
        reach.update(frame.gained)
        if len(reach) > limits.RECORDS_AT_ONCE:
            raise Refused("malformed")
        if first:
            self.reach_heard.emit(link)
        for machine in filter(self.exists, opened):
            self.changed.emit(machine)
        self._note_losses(frame.lost)

    def _on_opened(self, link: Link) -> None:
        link.send(Reach(gained=self._links.machines()))
        self._on_own_link(link.peer)

    def _on_closed(self, link: Link) -> None:
        reach = self._reach.pop(link, set())
        self._on_own_link(link.peer)
        self._note_losses(sorted(reach))

    def _on_own_link(self, machine: bytes) -> None:
        self._untold.add(machine)
        self._telling.poke()
        self.changed.emit(machine)

    async def _tell_peers(self) -> None:
        untold, self._untold = self._untold, set()
        gained = untold.intersection(self._links.machines())
        frame = Reach(gained=sorted(gained), lost=sorted(untold - gained))
        for link in self._links.all():
            if untold - {link.peer}:
                link.send(frame)

    def _is_bridged(self, machine: bytes) -> bool:
        return any(machine in reach and not link.ended for link, reach in self._reach.items())

    def _note_losses(self, machines: Iterable[bytes]) -> None:
        for machine in machines:
            if machine in self._members and not self.exists(machine):
                self.changed.emit(machine)
