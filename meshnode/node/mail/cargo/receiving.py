"""Takes in cargo, as a recipient or as a relay, and clears away what no envelope needs any more."""

from dataclasses import dataclass, field

import anyio

from meshnode.core import limits
from meshnode.core.attachments import Attachments
from meshnode.core.envelopes import Envelope, read_envelope
from meshnode.net.frames import Chunk, Consign, Outcome
from meshnode.node.jobs import Job
from meshnode.node.mail.office import Office
from meshnode.store import totals, verdicts
from meshnode.thin.errors import Refused


@dataclass
class _Transfer:
    """Several machines may bring the same cargo. Each goes on from where all have got to."""

    cargo: Attachments
    have: int
    writing: anyio.Lock = field(default_factory=anyio.Lock)


class AttachmentReceiver:
    def __init__(self, office: Office) -> None:
        # Held from the writing of files to the commit that accounts for them, so that they aren't tidied away.
        self.in_use = anyio.Lock()
        self._office = office
        self._files = office.world.files
        self._transfers: dict[bytes, _Transfer] = {}
        self._has_attachments = bool(self._files.attachment_ids())
        self._tidying = Job(office.tasks, self._tidy, gather=limits.TIDY_DELAY)
        office.mesh.routes.servers[Consign] = self._consign
        office.mesh.routes.servers[Chunk] = self._chunk
        office.changed.subscribe(lambda _: self._tidying.poke() if self._has_attachments else None)

    def note_attachments(self) -> None:
        self._has_attachments = True
        self._tidying.poke()

    async def is_whole(self, envelope: Envelope) -> bool:
        if not envelope.cargo:
            return True
        if (transfer := self._transfers.get(envelope.id)) and transfer.cargo == envelope.cargo:
            return transfer.have == envelope.cargo.size
        return await self._files.sound_start(envelope.id, envelope.cargo) == envelope.cargo.size

    async def _consign(self, request: Consign, bearer: bytes) -> Outcome:
        office, envelope = self._office, read_envelope(request.envelope)
        is_outsiders = envelope.sender not in office.members
        if envelope.sender not in office.directory or not office.directory.may_carry(bearer, envelope.sender):
            raise Refused("not_a_member")
        if envelope.recipient not in ([office.members.me] if is_outsiders else office.members):
            raise Refused("not_a_member")
        if envelope.recipient != office.members.me and envelope.sender != bearer:
            raise Refused("not_the_sender")
        if not (cargo := envelope.cargo):
            raise Refused("malformed")
        async with self.in_use:
            if is_outsiders and envelope.id not in self._transfers:
                if not office.gate.takes_more(envelope.sender):
                    raise Refused("guest_limit")
                if not await office.database.run(office.gate.has_room, cargo.size):
                    raise Refused("share_full")
            if await office.database.run(verdicts.get, envelope.id):
                return Outcome(have=cargo.size)  # the envelope alone will get its receipt
            if envelope.id in self._transfers and self._transfers[envelope.id].cargo != cargo:
                raise Refused("malformed")  # or it could outgrow what the quota has allowed
            if envelope.sender != office.members.me:
                await office.database.run(
                    totals.reserve_for_attachments, envelope, office.uptime() + limits.PARTIAL_LIFETIME
                )
            self.note_attachments()
            transfer = self._transfers.setdefault(envelope.id, _Transfer(cargo, 0))
            async with transfer.writing:
                transfer.have = await self._files.sound_start(envelope.id, cargo)
        return Outcome(have=transfer.have)

    async def _chunk(self, request: Chunk, bearer: bytes) -> Outcome:
        if not (transfer := self._transfers.get(request.id)):
            raise Refused("not_consigned")
        async with transfer.writing:
            if request.offset <= transfer.have < (end := request.offset + len(request.data)):
                fresh, is_last = request.data[transfer.have - request.offset :], end == transfer.cargo.size
                await self._files.append(request.id, transfer.cargo, transfer.have, fresh, durably=is_last)
                transfer.have = end
        return Outcome(have=transfer.have)

    async def _tidy(self) -> None:
        async with self.in_use:
            needed = await self._office.database.run(totals.needed_attachments, self._office.uptime())
            self._transfers = {each: transfer for each, transfer in self._transfers.items() if each in needed}
            for message_id in sorted(self._files.attachment_ids() - needed):
                await self._files.drop_attachments(message_id)
            self._has_attachments = bool(needed)
