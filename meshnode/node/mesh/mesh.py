"""Wires the parts of this package together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import anyio
from anyio.abc import TaskGroup

from invites.codes import Code, pin_of
from meshnode.core import limits
from meshnode.core.endpoints import split_endpoint
from meshnode.core.identity import Identity
from meshnode.core.membership import Admission, Record, Removal
from meshnode.net.frames import FrameStream
from meshnode.node.journal import Journal
from meshnode.node.mesh import joining
from meshnode.node.mesh.alarms import Alarms
from meshnode.node.mesh.contacts import Contacts
from meshnode.node.mesh.dialler import Dialler
from meshnode.node.mesh.directory import Directory
from meshnode.node.mesh.discovery import Discovery
from meshnode.node.mesh.hints import Hints
from meshnode.node.mesh.inviting import Inviter
from meshnode.node.mesh.links import Links
from meshnode.node.mesh.listener import Listener
from meshnode.node.mesh.members import Members
from meshnode.node.mesh.peer_uptimes import PeerUptimes
from meshnode.node.mesh.rosters import Rosters
from meshnode.node.mesh.routes import Routes
from meshnode.node.mesh.tailnet_search import TailnetSearch
from meshnode.node.mesh.upgrading import Upgrader
from meshnode.node.owner_controls import Controls
from meshnode.node.signals import Event, Signals
from meshnode.node.world import World
from meshnode.store import machines
from meshnode.thin.errors import Refused


class Mesh:
    def __init__(
        self,
        world: World,
        members: Members,
        hints: Hints,
        saved: dict[bytes, machines.PeerUptime],
        tasks: TaskGroup,
    ) -> None:
        self.members = members
        self.hints = hints
        self.links = Links(members, world.random.randbytes(16))
        self.peer_uptimes = PeerUptimes(world.clock, self.links, saved)
        self.routes = Routes(members, self.links, world.random, tasks)
        self.rosters = Rosters(world, members, hints, self.links, self.routes, tasks)
        self.alarms = Alarms(world, members, self.links, self.routes, tasks)
        self.dialler = Dialler(world.network, members, hints, self.links, self.alarms.disputes, tasks)
        self.inviter = Inviter(world, members)
        self.upgrader = Upgrader(world, members, self.routes)
        self.journal = Journal(world, tasks)
        self.controls = Controls(world, self.journal)
        self.contacts = Contacts(world.database, members.me)
        self.directory = Directory(members, self.contacts, self.rosters)
        self.listener = Listener(world, members, self.links, self.inviter, self.alarms.disputes, self.journal)
        self.disturbed = Event[()]()  # the machine has slept, or moved to another network
        self._world = world
        self._tasks = tasks
        self._changes = Signals[None]()
        self.routes.changed.subscribe(lambda _: self._changes.notify_all())
        members.changed.subscribe(lambda _: self._changes.notify_all())
        members.changed.subscribe(self._note_records)
        self.listener.outsiders["joiner"] = self._hear_joiner
        self._discovery = Discovery(world.network, members, hints, self.dialler)
        self._tailnet_search = None
        if world.network.tailnet and world.finder:
            self._tailnet_search = TailnetSearch(
                world.network, world.network.tailnet, members, hints, self.links, self.dialler, tasks
            )

    @classmethod
    async def load(cls, world: World, identity: Identity, name: str, tasks: TaskGroup) -> "Mesh":
        members = await Members.load(world, identity, name)
        hints = Hints(world.database, await world.database.run(machines.hints))
        mesh = cls(world, members, hints, await world.database.run(machines.peer_uptimes), tasks)
        await mesh.controls.load()
        await mesh.contacts.load()
        await mesh.rosters.load()
        await mesh.alarms.disputes.load()
        return mesh

    def start(self) -> None:
        self._tasks.start_soon(self._world.network.serve, self.listener.answer)
        self._tasks.start_soon(self._follow_network)
        if self._world.finder:
            self._tasks.start_soon(self._discovery.run, self._world.finder)
        self.dialler.start()

    async def join(self, code: Code, name: str) -> bytes:
        await self.dialler.settled()  # it may have been removed while it was off
        known = self.members.others
        try:
            inviter = await joining.join(self._world.network, self.members, self.hints, code, name)
        except Refused as refusal:
            if refusal.reason != "unreachable" or not self._tailnet_search:
                raise
            # The invite may be older than the inviter's place on the tailnet.
            if not (endpoint := await self._tailnet_search.find(lambda key: pin_of(key) == code.pin)):
                raise
            code = replace(code, endpoints=(split_endpoint(endpoint),))
            inviter = await joining.join(self._world.network, self.members, self.hints, code, name)
        self.dialler.start()
        await self.dialler.settled()
        if inviter in known:
            await self._confirm_membership(inviter)
        return inviter

    async def _hear_joiner(self, frames: FrameStream, joiner: bytes) -> None:
        if self.controls.paused:
            raise Refused("inviter_paused")
        await self.inviter.receive(frames, joiner)

    def _note_records(self, fresh: Sequence[Record]) -> None:
        name = self.members.name
        for record in fresh:
            if isinstance(record, Admission) and record.card.key in self.members:
                self.journal.note(
                    "pairing", f"{name(record.author)} has admitted {name(record.card.key)} ({record.role})"
                )
            elif isinstance(record, Removal) and record.target in self.members.now.removals:
                self.journal.note("grant", f"{name(record.author)} has removed {name(record.target)}")

    async def _confirm_membership(self, inviter: bytes) -> None:
        await self._until(lambda: self.routes.exists(inviter) or inviter not in self.members, limits.HANDSHAKE_TIMEOUT)
        self.members.require_membership()
        if not self.routes.exists(inviter):
            name, why = self.members.name(inviter), self.dialler.failures.get(inviter, "no answer")
            raise Refused("unreachable", f"{name}, which made the invite, can't be reached to confirm it: {why}.")

    async def _until(self, condition: Callable[[], bool], seconds: float) -> None:
        with self._changes.watch(None) as changed, anyio.move_on_after(seconds):
            while not condition():
                await changed.wait()

    def use_addresses(self, by_name: Mapping[str, Sequence[str]]) -> None:
        self.hints.manual = lambda machine: by_name.get(self.members.name(machine), ())
        for machine in filter(self.hints.manual, self.members.others):
            self.dialler.try_now(machine)

    async def leave(self) -> list[bytes]:
        """Returns the members that have heard. Each closes its link once it has stored the removal."""
        await self.dialler.settled()
        members, listeners = self.members, self.links.machines()
        async with members.writing:
            if members.me in members:
                await members.commit([members.removal_of(members.me, with_invited=False)])
        await self._until(lambda: not self.links.machines(), limits.FAREWELL)
        return [machine for machine in listeners if not self.links.to(machine)]

    async def _follow_network(self) -> None:
        while True:
            await self._world.network.changed()
            self.dialler.roam()
            if self._tailnet_search:
                self._tailnet_search.restart()
            self._discovery.restart()
            self.rosters.announce_soon()
            self.disturbed.emit()
