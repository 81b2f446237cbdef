"""Takes envelopes for this machine: checks, opens and files each once, and answers with receipts."""

import logging
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from sqlite3 import Connection

import anyio

from meshnode.core import limits
from meshnode.core.envelopes import open_letter, read_envelope
from meshnode.core.identity import Signed
from meshnode.net.frames import Deliver, Outcome
from meshnode.node.mail.cargo.receiving import AttachmentReceiver
from meshnode.node.mail.filing import Arrival, Filing
from meshnode.node.mail.office import Office
from meshnode.node.mail.receipts import Receipts
from meshnode.store import history, inbox, verdicts
from meshnode.store.verdicts import Given
from meshnode.thin.errors import Refused

log = logging.getLogger(__name__)


class Intake:
    def __init__(self, office: Office, receipts: Receipts, attachment_receiver: AttachmentReceiver) -> None:
        self._office = office
        self._receipts = receipts
        self._attachment_receiver = attachment_receiver
        office.mesh.routes.servers[Deliver] = self.receive

    async def receive(self, request: Deliver, bearer: bytes) -> Outcome:
        office = self._office
        arrivals: dict[int, Arrival] = {}
        declined: list[str | None] = [None] * len(request.parcels)
        for place, parcel in enumerate(request.parcels):
            try:
                arrivals[place] = self._open(parcel.envelope, office.world.clock.wall() - parcel.age, bearer)
            except Refused as refusal:
                log.warning("refused an envelope brought by %s: %s", office.directory.name(bearer), refusal.reason)
                office.journal.note("refusal", f"an envelope from {office.directory.name(bearer)}: {refusal.reason}")
                declined[place] = refusal.reason
        filing = Filing(office)

        def file_all(db: Connection) -> dict[bytes, list[Given]]:
            answers: dict[bytes, list[Given]] = defaultdict(list)
            for place, arrival in arrivals.items():
                given = earlier = verdicts.get(db, arrival.envelope.id)
                if arrival.envelope.cancels:
                    given = filing.cancel(db, arrival.envelope, earlier)
                elif earlier:
                    declined[place] = "duplicate"
                elif not (given := filing.file(db, arrival)):
                    declined[place] = "no_cargo"
                elif arrival.envelope.sender != office.members.me:
                    history.add_step(
                        db, arrival.envelope.id, history.Step(office.world.clock.wall(), "arrived", bearer)
                    )
                if given:
                    answers[arrival.envelope.sender].append(given)
            return answers

        with_attachments = [place for place, arrival in arrivals.items() if arrival.envelope.cargo]
        async with self._attachment_receiver.in_use if with_attachments else nullcontext():
            for place in with_attachments:
                if not await office.database.run(verdicts.get, arrivals[place].envelope.id):
                    arrivals[place] = await self._unload(arrivals[place])
            answers = await office.database.run(file_all)
        office.changed.emit(filing.changes)
        await self._drop_unfiled(
            [*(arrivals[place].envelope.id for place in with_attachments), *sorted(filing.changes.cancelled)]
        )
        current = {sender: self._receipts.current(sender, given) for sender, given in answers.items()}
        if any(office.presence(mailbox).state == "listening" for mailbox in filing.changes.mailboxes):
            await anyio.sleep(limits.READER_FIRST)
        receipts = [
            self._receipts.write(sender, each) for sender, each in current.items() if sender in office.directory
        ]
        return Outcome(slips=receipts, declined=declined)

    async def retry_unopened(self) -> None:
        """This release may be the upgrade that they were waiting for."""
        office = self._office
        filing = Filing(office)

        def refile(db: Connection, arrival: Arrival) -> None:
            inbox.drop_unopened(db, arrival.envelope.id)
            if not filing.file(db, arrival):
                verdicts.give(db, arrival.envelope.id, arrival.envelope.sender, "refused", reason="damaged")

        for message_id in await office.database.run(inbox.unopened_ids):
            signed, born_at = await office.database.run(inbox.get_unopened, message_id)
            if read_envelope(signed).sender not in office.directory:
                await office.database.run(inbox.drop_unopened, message_id)
            elif (arrival := self._open(signed, born_at, None)).problem != "needs_upgrade":
                await office.database.run(refile, await self._unload(arrival))
        office.changed.emit(filing.changes)

    def _open(self, signed: Signed, born_at: float, bearer: bytes | None) -> Arrival:
        members, directory = self._office.members, self._office.directory
        envelope = read_envelope(signed)
        if envelope.recipient != members.me:
            raise Refused("wrong_recipient")
        if envelope.sender not in directory or (bearer and not directory.may_carry(bearer, envelope.sender)):
            raise Refused("not_a_member")
        if bearer and envelope.sender not in members and not self._office.gate.takes_more(envelope.sender):
            raise Refused("guest_limit")
        outside = (signed, envelope, born_at, directory.name(envelope.sender), directory.role(envelope.sender))
        try:
            return Arrival(*outside, letter=None if envelope.cancels else open_letter(members.identity, envelope))
        except Refused as refusal:
            return Arrival(*outside, problem=refusal.reason)

    async def _unload(self, arrival: Arrival) -> Arrival:
        """Saves its files, which are on disk before its verdict is."""
        if not await self._attachment_receiver.is_whole(arrival.envelope):
            return replace(arrival, lacks_attachments=True)
        if (letter := arrival.letter) and letter.cargo_key:
            try:
                await self._office.world.files.unpack(letter.id, letter.cargo_key, letter.labels.files)
            except Refused as refusal:
                if refusal.reason != "unreadable":
                    raise
                return replace(arrival, letter=None, problem=refusal.reason)
        return arrival

    async def _drop_unfiled(self, ids: list[bytes]) -> None:
        for message_id in ids:
            async with self._attachment_receiver.in_use:
                if not await self._office.database.run(inbox.get, message_id):
                    await self._office.world.files.drop_saved(message_id)
