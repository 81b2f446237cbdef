"""Sends an envelope's cargo ahead of it, in chunks so small that other mail passes between them."""

import math
from sqlite3 import Connection

import anyio
from anyio.abc import TaskStatus

from meshnode.core import limits
from meshnode.core.attachments import SEGMENT, Attachments
from meshnode.core.envelopes import Envelope, read_envelope
from meshnode.net.frames import Chunk, Consign
from meshnode.node.mail.notices import Postmaster
from meshnode.node.mail.office import Changes, Office
from meshnode.store import outbound, sent
from meshnode.store.outbound import QueuedEnvelope
from meshnode.thin.errors import Refused

_NO_ROOM = ("share_full", "store_full")


class AttachmentSender:
    def __init__(self, office: Office) -> None:
        self._office = office
        self._files = office.world.files

    async def bring(self, copy: QueuedEnvelope, machine: bytes) -> str | None:
        """Why that machine won't take it, if it won't. Raises `Refused` if another try may do."""
        office, envelope = self._office, read_envelope(copy.envelope)
        assert envelope.cargo
        try:
            have = (await office.mesh.routes.ask(machine, Consign(envelope=copy.envelope))).have
            await _Transfer(office, copy.id, envelope.cargo, machine, have).finish()
        except Refused as refusal:
            if refusal.reason in (*_NO_ROOM, "needs_upgrade"):
                return refusal.reason
            if refusal.reason == "bad_chunk":
                await self._end_if_damaged(envelope, envelope.cargo)
            raise
        finally:
            office.progress.pop((copy.id, machine), None)
        return None

    async def _end_if_damaged(self, envelope: Envelope, cargo: Attachments) -> None:
        def end(db: Connection, changes: Changes) -> None:
            if not outbound.has_attachments(db, envelope.id):  # it has arrived or been cancelled meanwhile
                return
            before = sent.get(db, envelope.id)
            changes.relays |= outbound.drop(db, envelope.id, envelope.sender)
            if before:
                Postmaster(self._office, changes).put_state(db, before, "refused", "damaged_here")

        if await self._files.sound_start(envelope.id, cargo) < cargo.size:
            await self._office.commit(end)


class _Transfer:
    """On a quick link two chunks are under way at a time, so that both machines are at work."""

    def __init__(self, office: Office, message_id: bytes, cargo: Attachments, machine: bytes, have: int) -> None:
        self._office = office
        self._id = message_id
        self._size = cargo.size
        self._machine = machine
        self._have = have
        self._step = SEGMENT
        self._quickest = math.inf
        self._places = anyio.Semaphore(1)
        self._setback: Refused | None = None

    async def finish(self) -> None:
        while (had := self._have) < self._size:
            await self._send_until_setback()
            if self._setback and (self._setback.reason != "out_of_order" or self._have == had):
                raise self._setback

    async def _send_until_setback(self) -> None:
        offset, self._setback = self._have, None
        async with anyio.create_task_group() as tasks:
            while offset < self._size and not self._setback:
                await self._places.acquire()
                offset = max(offset, self._have)
                size = min(self._step, self._size - offset)
                await tasks.start(self._send, offset, size)
                offset += size

    async def _send(self, offset: int, size: int, *, task_status: TaskStatus[None]) -> None:
        office = self._office
        office.progress[self._id, self._machine] = self._have / self._size
        try:
            try:
                chunk = Chunk(id=self._id, offset=offset, data=await office.world.files.read(self._id, offset, size))
            finally:
                task_status.started()
            if len(chunk.data) < size:
                raise Refused("bad_chunk")
            began = anyio.current_time()
            self._have = max(self._have, (await office.mesh.routes.ask(self._machine, chunk)).have)
            if self._have < offset + size:
                raise Refused("out_of_order")
            self._pace(anyio.current_time() - began)
        except Refused as refusal:
            self._setback = self._setback or refusal
        finally:
            self._places.release()

    def _pace(self, took: float) -> None:
        """A long way is no reason for small chunks, so it is the time beyond the quickest trip that counts."""
        if took < limits.CHUNK_DELAY <= self._quickest:
            self._places.release()
        self._quickest = min(self._quickest, took)
        if took - self._quickest > limits.CHUNK_DELAY:
            self._step = max(self._step // 2, SEGMENT)
        elif took - self._quickest < limits.CHUNK_DELAY / 2:
            self._step = min(self._step * 2, limits.CHUNK_BYTES)
