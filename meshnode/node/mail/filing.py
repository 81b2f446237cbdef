"""Decides the fate of envelopes that have reached their machine, and puts their letters into mailboxes."""

from dataclasses import dataclass
from sqlite3 import Connection

import cbor2

from meshnode.core.addresses import HUMAN, near_matches
from meshnode.core.envelopes import Envelope, Letter
from meshnode.core.identity import Signed
from meshnode.core.receipts import FINAL_STATES
from meshnode.node.mail import notices
from meshnode.node.mail.office import Changes, Office
from meshnode.store import inbox, mailboxes, sent, totals, verdicts
from meshnode.store.verdicts import Given
from meshnode.thin.errors import Refused


@dataclass(frozen=True)
class Arrival:
    signed: Signed
    envelope: Envelope
    born_at: float
    machine: str
    role: str
    letter: Letter | None = None
    problem: str | None = None  # why there is no letter, unless it is a cancellation
    lacks_attachments: bool = False

    @property
    def is_outsiders(self) -> bool:
        return self.role in ("guest", "host")

    @property
    def size(self) -> int:
        return len(self.signed.body) + self.envelope.attachments_size


class Filing:
    """The verdicts of one transaction."""

    def __init__(self, office: Office) -> None:
        self.changes = Changes()
        self._office = office
        self._postmaster = notices.Postmaster(office, self.changes)
        self._out_of_turns = office.turns.spent(office.world.clock.elapsed())

    def file(self, db: Connection, arrival: Arrival) -> Given | None:
        """None if it would be taken, were its cargo here."""
        envelope, letter = arrival.envelope, arrival.letter
        self.changes.senders.add(envelope.sender)
        if letter and letter.reply_to and not sent.standing(db, letter.reply_to, envelope.sender):
            letter = letter.model_copy(update={"reply_to": None})  # a relay knows ids too
        mailbox = self._mailbox_for(db, letter) if letter else None
        if envelope.cargo:
            totals.end_reservation(db, envelope.id)

        def refuse(reason: str | None, near: list[str]) -> Given:
            self._office.journal.write(db, "refusal", f"mail from {arrival.machine} to {mailbox or 'nobody'}: {reason}")
            return verdicts.give(db, envelope.id, envelope.sender, "refused", reason=reason, near=near)

        if arrival.is_outsiders and (
            reason := self._office.gate.refusal(db, envelope.sender, letter, mailbox, arrival.size)
        ):
            return refuse(reason, [])
        if reason := totals.quota_refusal(db, envelope.sender, arrival.size, mailbox):
            return refuse(reason, [])
        if arrival.problem == "needs_upgrade" and not arrival.lacks_attachments:
            inbox.keep_unopened(db, envelope, arrival.signed, arrival.born_at)
            return verdicts.give(db, envelope.id, envelope.sender, "held", reason=arrival.problem)
        if arrival.lacks_attachments:
            return None
        if not letter or not mailbox:
            return refuse(arrival.problem, [])
        if not mailboxes.is_listed(db, mailbox):
            seen = [] if arrival.is_outsiders else self._office.mesh.rosters.own_agents()
            return refuse("no_such_mailbox", near_matches(mailbox, (profile.agent for profile in seen)))
        try:
            return self._put_in(db, self._message(db, mailbox, arrival, letter))
        except Refused as refusal:
            if refusal.reason not in ("not_hosted", "too_many_children"):
                raise
            return refuse(refusal.reason, [])

    def cancel(self, db: Connection, envelope: Envelope, earlier: Given | None) -> Given:
        """Mail that is being read just now keeps its verdict, so the cancellation will come again."""
        message = inbox.get(db, envelope.id)
        self.changes.cancelled.add(envelope.id)
        if earlier and (earlier.verdict.state in FINAL_STATES or not inbox.withdraw(db, envelope.id)):
            return earlier
        if message and not inbox.holds_from(db, message.mailbox, message.sender, message.from_agent, message.reason):
            notices.withdraw_word_of_hold(db, message)
        inbox.drop_unopened(db, envelope.id)
        self.changes.senders.add(envelope.sender)
        if earlier and earlier.mailbox:
            self.changes.mailboxes.add(earlier.mailbox)
        return verdicts.give(db, envelope.id, envelope.sender, "cancelled")

    def _mailbox_for(self, db: Connection, letter: Letter) -> str:
        name = mailboxes.of_asker(db, letter.reply_to, letter.to_agent) if letter.reply_to else letter.to_agent
        return mailboxes.current_name(db, name)

    def _message(self, db: Connection, mailbox: str, arrival: Arrival, letter: Letter) -> inbox.Message:
        sender, labels = arrival.envelope.sender, letter.labels
        held = (mailbox, sender, letter.from_agent) in self._out_of_turns
        held = held or inbox.holds_from(db, mailbox, sender, letter.from_agent)
        other_parts = [part.model_dump(exclude_defaults=True) for part in letter.parts if part.kind != "text"]
        return inbox.Message(
            id=letter.id,
            mailbox=mailbox,
            state="held" if held else "unread",
            reason="turn_limit" if held else None,
            sender=sender,
            principal="guest" if arrival.is_outsiders else "member",
            role=arrival.role,
            from_machine=arrival.machine,
            from_agent=letter.from_agent,
            position=letter.position,
            reply_to=letter.reply_to,
            quiet=labels.quiet,
            born_at=arrival.born_at,
            size=arrival.size,
            other_parts=cbor2.dumps(other_parts) if other_parts else None,
            text=letter.text,
            labels=labels,
        )

    def _put_in(self, db: Connection, message: inbox.Message) -> Given:
        message, outlook = self._office.admit_request(db, message)
        is_held = message.state == "held"
        if is_held and not inbox.holds_from(db, message.mailbox, message.sender, message.from_agent):
            self._postmaster.tell_of_hold(db, message)
        inbox.add(db, message)
        detail = f"from {message.address} to {message.mailbox}"
        self._office.journal.write(
            db, "hold" if is_held else "delivery", f"{detail}: turn_limit" if is_held else detail
        )
        self.changes.mailboxes.add(message.mailbox)
        if message.mailbox == HUMAN and not message.quiet:
            self.changes.for_owner.add(message.address)
        if is_held:
            return verdicts.give(db, message.id, message.sender, "held", mailbox=message.mailbox, reason=message.reason)
        return verdicts.give(db, message.id, message.sender, "delivered", mailbox=message.mailbox, reason=outlook)
