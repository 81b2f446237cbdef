"""Takes the envelopes in our custody to their recipients, whether we wrote them or carry them."""

import logging

import anyio

from meshnode.core import limits
from meshnode.net.frames import Deliver
from meshnode.node.jobs import Jobs
from meshnode.node.mail.cargo.sending import AttachmentSender
from meshnode.node.mail.office import Changes, Office
from meshnode.node.mail.relaying.as_sender import Relays
from meshnode.node.mail.tracking import Tracking
from meshnode.store import outbound
from meshnode.store.outbound import QueuedEnvelope
from meshnode.thin.errors import Refused

log = logging.getLogger(__name__)


class Courier:
    def __init__(self, office: Office, tracking: Tracking, relays: Relays, attachment_sender: AttachmentSender) -> None:
        self._office = office
        self._tracking = tracking
        self._relays = relays
        self._delivering = Jobs(office.tasks, self._deliver_all)
        self._attachment_sender = attachment_sender
        self._delivering_attachments = Jobs(office.tasks, self._deliver_with_attachments)
        self._overdue: dict[bytes, float] = {}  # when the receipts that we wait for will be
        self._watching = Jobs(office.tasks, self._watch)
        office.changed.subscribe(self._on_changes)
        office.mesh.routes.changed.subscribe(self._delivering.poke)
        office.mesh.routes.changed.subscribe(office.takes_no_files.discard)
        office.mesh.routes.changed.subscribe(self._delivering_attachments.poke)

    def _on_changes(self, changes: Changes) -> None:
        self._delivering.poke_all(changes.recipients)
        if changes.with_attachments:
            self._delivering_attachments.poke_all(changes.recipients)

    async def _deliver_with_attachments(self, recipient: bytes) -> None:
        """Envelopes with cargo have a queue of their own, so that no other waits behind them."""
        office, last, unanswered = self._office, 0, False
        while office.mesh.routes.exists(recipient):
            copy = await office.database.run(outbound.depart_with_attachments, recipient, last, office.uptime())
            if not copy:
                break
            if await self._attachment_sender.bring(copy, recipient) == "needs_upgrade":
                office.takes_no_files.add(recipient)  # its upgrade will bring a new link, and another try
                office.sending.notify_all()
                return
            await self._deliver(recipient, [copy])  # also if it has no room for the cargo: that gets us its verdict
            last, unanswered = (
                copy.seq,
                unanswered or await office.database.read_only(outbound.has_attachments, copy.id),
            )
        if unanswered:
            raise Refused("no_receipt")

    async def _deliver_all(self, recipient: bytes) -> None:
        office, last, unanswered, unsettled = self._office, 0, 0, 0
        while office.mesh.routes.exists(recipient):
            copies = await self._depart(recipient, last)
            if not copies:
                break
            # A failure leaves this time standing, so that retries can't put off the relays for ever.
            self._overdue.setdefault(recipient, anyio.current_time() + limits.RELAY_AFTER)
            self._watching.poke(recipient)
            await self._deliver(recipient, copies)
            last = copies[-1].seq  # later mail goes past whatever is left
            messages, cancellations = await office.database.read_only(outbound.left, recipient, copies[0].seq, last)
            unanswered, unsettled = unanswered + messages, unsettled + cancellations
            if not unanswered:
                self._overdue.pop(recipient, None)
        if unanswered:
            raise Refused("no_receipt")
        self._overdue.pop(recipient, None)
        office.stalled.discard(recipient)
        if unsettled:  # its message is being read, and may yet be put back
            raise Refused("not_cancelled")

    async def _depart(self, recipient: bytes, after: int) -> list[QueuedEnvelope]:
        database, uptime = self._office.database, self._office.uptime()
        copies = await database.read_only(outbound.due, recipient, after, uptime)
        if all(copy.departed for copy in copies):
            return copies
        return await database.run(outbound.depart, recipient, after, uptime)

    async def _deliver(self, recipient: bytes, copies: list[QueuedEnvelope]) -> None:
        office = self._office
        outcome = await office.mesh.routes.ask(recipient, Deliver(parcels=office.parcels(copies)))
        for reason in set(outcome.declined) - {None, "duplicate"}:
            log.warning("%s declined an envelope: %s", office.directory.name(recipient), reason)
        await self._tracking.take(outcome.slips, recipient)
        await office.database.sweeper.after_refusals(outcome.declined)

    async def _watch(self, recipient: bytes) -> None:
        while overdue := self._overdue.get(recipient):
            if anyio.current_time() >= overdue:
                if recipient not in self._office.stalled:
                    self._office.stalled.add(recipient)
                    self._relays.reconsider(recipient)
                    self._office.sending.notify_all()
                return
            await anyio.sleep_until(overdue)
