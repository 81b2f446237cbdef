"""The links to other members. Each starts with an exchange of membership records, before any mail."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from meshnode.core import limits
from meshnode.core.membership import Record
from meshnode.net.frames import Ask, Frame, FrameStream, Records, Run, record_frames
from meshnode.net.link import Link, Serve
from meshnode.node.mesh.members import Members
from meshnode.node.signals import Event
from meshnode.thin.errors import Refused

log = logging.getLogger(__name__)


@dataclass
class _Progress:
    ready: bool = False
    run: bytes = b""
    records: list[Record] = field(default_factory=list)  # of a set that has more to come
    weight: int = 0  # of those


class Links:
    def __init__(self, members: Members, run: bytes) -> None:
        self.opened = Event[Link]()
        self.closed = Event[Link]()
        self.hearers: dict[type[Frame], Callable[[Link, Any], Awaitable[None]]] = {
            Run: self._hear_run,
            Records: self._hear_records,
        }
        self.serve: Serve = _serve_nothing
        self._members = members
        self._run = run
        self._links: dict[bytes, dict[Link, _Progress]] = {}  # oldest first
        members.changed.subscribe(self._on_membership)

    def to(self, machine: bytes) -> Link | None:
        for link, progress in reversed(self._links.get(machine, {}).items()):
            if progress.ready and not link.ended:
                return link
        return None

    def all(self) -> list[Link]:
        return [link for links in self._links.values() for link, p in links.items() if p.ready and not link.ended]

    def machines(self) -> list[bytes]:
        return [machine for machine in self._links if self.to(machine)]

    def one_per_run(self, machine: bytes) -> list[Link]:
        links = self._links.get(machine, {}).items()
        return list({progress.run: link for link, progress in links if progress.ready and not link.ended}.values())

    async def hold(self, frames: FrameStream, peer: bytes, *, agreed_digest: bytes | None) -> None:
        """Runs a link until it ends. `agreed_digest` names records that the peer is known to have."""
        if peer not in self._members:
            raise Refused("not_a_member")
        link = Link(frames, peer, "member")
        links = self._links.setdefault(peer, {})
        links[link] = progress = _Progress()
        for oldest in [each for each in links if not each.ended][: -limits.LINKS_PER_MACHINE]:
            oldest.close("replaced")
        membership = self._members.now
        link.send(Run(id=self._run))
        missing = membership.since(agreed_digest)
        _send_records(link, membership.records.values() if missing is None else missing)
        try:
            await link.run(self._hear, self._serve)
        finally:
            del links[link]
            if not links:
                del self._links[peer]
        if progress.ready:
            log.info("lost the link to %s: %s", self._members.name(peer), link.ended)
            self.closed.emit(link)

    async def _hear(self, link: Link, frame: Frame) -> None:
        if not isinstance(frame, Run | Records):
            self._require_ready(link)
        await self.hearers[type(frame)](link, frame)

    async def _serve(self, link: Link, ask: Ask) -> bytes:
        self._require_ready(link)
        return await self.serve(link, ask)

    def _require_ready(self, link: Link) -> None:
        if link.ended or not self._links[link.peer][link].ready:
            raise Refused("out_of_turn")

    async def _hear_run(self, link: Link, frame: Run) -> None:
        self._links[link.peer][link].run = frame.id

    async def _hear_records(self, link: Link, frame: Records) -> None:
        progress = self._links[link.peer][link]
        unseen = self._members.unseen(frame.records)
        progress.records += unseen
        progress.weight += sum(record.weight for record in unseen)
        if progress.weight > limits.RECORDS_AT_ONCE:
            raise Refused("too_many_records")
        if frame.more:
            return
        fresh, progress.records, progress.weight = progress.records, [], 0
        await self._members.merge(fresh)
        if not progress.ready and not link.ended:
            self._make_ready(link)

    def _make_ready(self, link: Link) -> None:
        # A new link is never refused for an old one, which may be dead. Only one end closes, or both links could go.
        # A link to another run is left to its probe: should it answer, that is a clone, and would only dial again.
        links = self._links[link.peer]
        for older in [other for other, progress in links.items() if progress.ready]:
            if self._members.me > link.peer and links[older].run == links[link].run:
                older.close("replaced")
            else:
                older.probe(limits.PROBE_BRIEF)
        links[link].ready = True
        log.info("linked to %s", self._members.name(link.peer))
        self.opened.emit(link)

    def _on_membership(self, fresh: Sequence[Record]) -> None:
        for peer, links in self._links.items():
            for link in links:
                if peer not in self._members.now.members:
                    link.close("removed")  # it learns why when it dials again
                else:
                    _send_records(link, fresh)


def _send_records(link: Link, records: Iterable[Record]) -> None:
    for frame in record_frames(record.signed for record in records):
        link.send(frame)


async def _serve_nothing(link: Link, ask: Ask) -> bytes:
    raise Refused("busy")
