"""Keeps a link to every member that can be reached, over the LAN where there is one."""

import logging
import math
from collections.abc import Iterable
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup, TaskStatus

from meshnode.core import limits
from meshnode.core.endpoints import on_tailnet
from meshnode.net import handshake
from meshnode.net.frames import FrameStream, Hello, Welcome
from meshnode.net.network import BROKEN, Dialled, Network, race
from meshnode.node.jobs import Job, Jobs
from meshnode.node.mesh.disputes import Disputes
from meshnode.node.mesh.hints import Hints
from meshnode.node.mesh.links import Links
from meshnode.node.mesh.members import Members
from meshnode.node.signals import Signal
from meshnode.thin.errors import Refused

log = logging.getLogger(__name__)


class Dialler:
    def __init__(
        self, network: Network, members: Members, hints: Hints, links: Links, disputes: Disputes, tasks: TaskGroup
    ) -> None:
        self.failures: dict[bytes, str] = {}  # why the last dial failed
        self._network = network
        self._members = members
        self._hints = hints
        self._links = links
        self._disputes = disputes
        self._tasks = tasks
        self._dialling = Jobs(tasks, self._dial)
        self._races: dict[bytes, anyio.CancelScope] = {}
        self._dialled_at: dict[bytes, float] = {}
        self._newest: dict[bytes, Dialled] = {}  # of the open connections that we have dialled
        self._untried: set[bytes] = set()
        self._roaming_until = -math.inf
        self._roaming = Job(tasks, self._roam)
        self._settled_at = -math.inf
        self._tried = Signal()
        self._settling = anyio.Lock()
        hints.changed.subscribe(self.try_now)
        links.opened.subscribe(lambda link: self._note_tried(link.peer))
        links.opened.subscribe(lambda link: self._start_over(link.peer))
        links.closed.subscribe(lambda link: self._start_over(link.peer))
        members.changed.subscribe(lambda _: self._dial_where_needed(members.others))

    def start(self) -> None:
        """Also after joining, when a whole mesh is new."""
        self._untried = {machine for machine in self._members.others if not self._links.to(machine)}
        self._settled_at = anyio.current_time() + limits.FIRST_DIALS
        self._dialling.poke_all(self._members.others)

    async def settled(self) -> None:
        """Returns once "no link" means that a machine is away, and not that we have only just started."""
        if self._untried and anyio.current_time() < self._settled_at:
            with anyio.move_on_at(self._settled_at):
                async with self._settling:
                    while self._untried:
                        await self._tried.wait()

    def try_now(self, machine: bytes) -> None:
        """There is reason to think that the way to this machine has changed."""
        if link := self._links.to(machine):
            link.probe()
        self._start_over(machine)

    def roam(self) -> None:
        """This machine has slept or moved, and its new network may not work just yet."""
        for machine in self._members.others:
            self.try_now(machine)
        self._roaming_until = anyio.current_time() + limits.ROAMING
        self._roaming.poke()

    async def _roam(self) -> None:
        while anyio.current_time() < self._roaming_until:
            await anyio.sleep(limits.ROAMING_DIALS)
            self._dial_where_needed(self._members.others)

    def _dial_where_needed(self, machines: Iterable[bytes]) -> None:
        self._dialling.poke_all(machine for machine in machines if not self._is_well_linked(machine))

    def _is_well_linked(self, machine: bytes) -> bool:
        link = self._links.to(machine)
        return bool(link and not link.in_doubt) and not self._took_the_long_way(machine)

    def _took_the_long_way(self, machine: bytes) -> bool:
        return machine in self._newest and on_tailnet(self._newest[machine].endpoint)

    def _start_over(self, machine: bytes) -> None:
        if stale := self._races.get(machine):
            stale.cancel()
        self._dial_where_needed([machine])

    def _note_tried(self, machine: bytes) -> None:
        self._untried.discard(machine)
        self._tried.notify()

    async def _dial(self, machine: bytes) -> None:
        # However fast a link keeps dying, this keeps the dials apart.
        await anyio.sleep_until(self._dialled_at.get(machine, -math.inf) + limits.RETRY_FIRST)
        link = self._links.to(machine)
        if link and link.in_doubt:
            await anyio.sleep(limits.PROBE_BRIEF)
        if machine not in self._members:
            return
        endpoints, current = self._hints.endpoints(machine), self._links.to(machine)
        if not current or (current is link and link.in_doubt):
            try:
                await self._connect(machine, endpoints)
            except Refused as refusal:
                self.failures[machine] = str(refusal)
                self._note_tried(machine)
                raise
        elif self._took_the_long_way(machine):  # and so keeps looking for the short one
            await self._connect(machine, [each for each in endpoints if not on_tailnet(each)])

    async def _connect(self, machine: bytes, endpoints: list[str]) -> None:
        if endpoints:
            self._dialled_at[machine] = anyio.current_time()
        if dialled := await self._race(machine, endpoints):
            await self._tasks.start(self._link, machine, dialled)

    async def _race(self, machine: bytes, endpoints: list[str]) -> Dialled | None:
        tls_key = self._members.card(machine).tls_key
        self._races[machine] = scope = anyio.CancelScope()
        try:
            with scope:
                return await race(self._network, endpoints, lambda key: key == tls_key)
            return None
        finally:
            del self._races[machine]

    async def _link(self, machine: bytes, dialled: Dialled, *, task_status: TaskStatus[None]) -> None:
        async with dialled.stream:
            frames = FrameStream(dialled.stream)
            digest = await self._greet(frames, machine, dialled.tls_key)
            await self._hints.learn(machine, "last", [dialled.endpoint])
            self.failures.pop(machine, None)
            self._newest[machine] = dialled
            task_status.started()
            with suppress(Refused):
                await self._links.hold(frames, machine, agreed_digest=digest)
            if self._newest.get(machine) is dialled:
                del self._newest[machine]
        self._dial_where_needed([machine])

    async def _greet(self, frames: FrameStream, machine: bytes, tls_key: bytes) -> bytes:
        """Returns the digest of records that the listener has."""
        membership, me = self._members.now, self._members.me
        credentials = [record.signed for record in membership.credentials(me)]
        frames.limit = limits.FRAME_BYTES
        try:
            with anyio.fail_after(limits.HANDSHAKE_TIMEOUT):
                proof = await handshake.prove(
                    frames, self._members.identity, "member", tls_key, mesh=membership.id, listener=machine
                )
                await frames.send(Hello(proof=proof, records=credentials, digest=membership.digest))
                return (await handshake.expect(frames, Welcome)).digest
        except BROKEN as error:
            raise Refused("no_answer", "it answered, and then broke off") from error
        except handshake.TurnedAway as refusal:
            log.warning("%s refused our link: %s", self._members.name(machine), refusal.reason)
            # If an ex-member has removed us there, that machine is lost to us, but the others needn't be.
            if not self._disputes.consider(evidence := self._members.unseen(refusal.records)):
                await self._members.merge(evidence)
            raise
