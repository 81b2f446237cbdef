"""The relay's side: holds other members' envelopes, and carries their slips."""

from sqlite3 import Connection

from meshnode.core import limits
from meshnode.core.envelopes import Envelope, Parcel, read_envelope
from meshnode.net.frames import Hold, Outcome, Release, Slips
from meshnode.node.jobs import Jobs
from meshnode.node.mail.cargo.receiving import AttachmentReceiver
from meshnode.node.mail.office import Changes, Office
from meshnode.node.mail.tracking import Tracking
from meshnode.store import outbound, totals, verdicts
from meshnode.thin.errors import Refused


class RelayService:
    def __init__(self, office: Office, tracking: Tracking, attachment_receiver: AttachmentReceiver) -> None:
        self._office = office
        self._tracking = tracking
        self._attachment_receiver = attachment_receiver
        self._handing_over = Jobs(office.tasks, self._hand_over_receipts)
        office.mesh.routes.servers[Hold] = self._hold
        office.mesh.routes.servers[Release] = self._release
        office.mesh.routes.changed.subscribe(self._handing_over.poke)
        office.changed.subscribe(lambda changes: self._handing_over.poke_all(changes.addressees))

    async def _hold(self, request: Hold, sender: bytes) -> Outcome:
        office = self._office
        accepted: dict[int, tuple[Envelope, Parcel]] = {}
        declined: list[str | None] = [None] * len(request.parcels)
        for place, parcel in enumerate(request.parcels):
            try:
                accepted[place] = await self._check(parcel, sender), parcel
            except Refused as refusal:
                declined[place] = refusal.reason
        wall, uptime = office.world.clock.wall(), office.uptime()

        def keep(db: Connection, changes: Changes) -> None:
            for place, (envelope, parcel) in accepted.items():
                deadline = uptime + min(parcel.remaining, limits.LIFETIME)
                totals.end_reservation(db, envelope.id)
                if outbound.prolong(db, envelope.id, deadline):
                    if not envelope.cancels:
                        continue
                elif reason := totals.quota_refusal(db, sender, len(parcel.envelope.body) + envelope.attachments_size):
                    declined[place] = reason
                    continue
                outbound.keep(db, envelope, parcel.envelope, wall - parcel.age, deadline, departed=True)
                changes.recipients.add(envelope.recipient)
                changes.with_attachments |= bool(envelope.cargo)
                changes.deadline = min(changes.deadline, deadline)

        await office.commit(keep)
        return Outcome(declined=declined)

    async def _check(self, parcel: Parcel, sender: bytes) -> Envelope:
        envelope = read_envelope(parcel.envelope)
        if envelope.sender != sender:  # relays never hand copies on
            raise Refused("not_the_sender")
        if envelope.recipient not in self._office.members:
            raise Refused("not_a_member")
        if not await self._attachment_receiver.is_whole(envelope):
            raise Refused("no_cargo")
        return envelope

    async def _release(self, request: Release, sender: bytes) -> Outcome:
        await self._office.commit(lambda db, _: [outbound.drop(db, each, sender) for each in request.ids])
        return Outcome()

    async def _hand_over_receipts(self, addressee: bytes) -> None:
        office = self._office
        while office.mesh.routes.exists(addressee) and (
            batch := await office.database.run(verdicts.carried_receipts, addressee)
        ):
            outcome = await office.mesh.routes.ask(addressee, Slips(slips=list(batch.values())))
            await self._tracking.take(outcome.slips, addressee)
            await office.database.run(verdicts.drop_carried, batch)
