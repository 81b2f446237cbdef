"""Our own mail that waits for the owner. It is sealed already, so what leaves is just what was shown."""

from collections.abc import Sequence
from dataclasses import replace
from sqlite3 import Connection

from meshnode.core import limits
from meshnode.core.envelopes import ID_BYTES, read_envelope
from meshnode.core.identity import Signed
from meshnode.node.jobs import Job
from meshnode.node.mail.notices import Postmaster
from meshnode.node.mail.office import Changes, Office
from meshnode.node.signals import Signal
from meshnode.store import outbound, sent
from meshnode.store.outbound import Unapproved
from meshnode.store.sent import Sent
from meshnode.thin.errors import Refused


class Approvals:
    def __init__(self, office: Office) -> None:
        self._office = office
        self._expiring = Job(office.tasks, self._expire_while_any)
        self._look_again = Signal()
        office.mesh.disturbed.subscribe(self._look_again.notify)
        office.directory.changed.subscribe(self._look_again.notify)

    def watch(self) -> None:
        self._expiring.poke()

    def keep(self, db: Connection, message: Sent, envelope: Signed, changes: Changes) -> Sent:
        office = self._office
        if len(outbound.all_unapproved(db)) >= limits.UNAPPROVED:
            raise Refused("too_many_unapproved", f"{limits.UNAPPROVED} messages wait for the owner. Nothing was sent.")
        approval, deadline = office.world.random.randbytes(ID_BYTES), office.uptime() + limits.APPROVAL_LIFETIME
        outbound.keep_unapproved(db, Unapproved(message.id, approval, deadline), envelope)
        sent.put_state(db, message.id, "held", "awaiting_approval")
        Postmaster(office, changes).tell_of_unapproved(db, message)
        office.journal.write(db, "hold", f"{_named(message)}: awaiting_approval")
        return replace(message, state="held", reason="awaiting_approval")

    async def listed(self) -> list[tuple[Unapproved, Sent]]:
        def listed(db: Connection) -> list[tuple[Unapproved, Sent]]:
            return [(each, message) for each in outbound.all_unapproved(db) if (message := sent.get(db, each.id))]

        return await self._office.database.run(listed)

    async def settle(self, messages: Sequence[Sent], state: str, reason: str | None = None) -> None:
        """A state of `queued` lets them go."""
        office = self._office

        def settle(db: Connection, changes: Changes) -> None:
            postmaster = Postmaster(office, changes)
            for message in messages:
                if not (signed := outbound.take_unapproved(db, message.id)):
                    continue
                postmaster.withdraw_word_of_unapproved(db, message)
                postmaster.put_state(db, message, state, reason)
                outcome = reason or ("approved" if state == "queued" else state)
                office.journal.write(db, "approval", f"{_named(message)}: {outcome}")
                if state == "queued":
                    deadline = office.uptime() + limits.LIFETIME
                    outbound.keep(db, read_envelope(signed), signed, message.sent_at, deadline, departed=False)
                    changes.recipients.add(message.recipient)
                    changes.with_attachments |= bool(message.labels.files)

        if messages:
            await office.commit(settle)
        for message in messages:
            if message.labels.files:
                await office.world.files.drop_saved(message.id)  # the copies that the owner was shown

    async def _expire_while_any(self) -> None:
        office = self._office
        while waiting := await self.listed():
            stranded = [message for _, message in waiting if message.recipient not in office.directory]
            await self.settle(stranded, "refused", "link_ended")
            overdue = [message for each, message in waiting if each.deadline <= office.uptime()]
            await self.settle(overdue, "expired", "not_approved_in_time")
            if not (stranded or overdue):
                await self._look_again.wait(waiting[0][0].deadline - office.uptime())


def _named(message: Sent) -> str:
    return f"from {message.from_agent} to {message.address}"
