"""What the node itself writes to its agents, so that nothing ends in silence."""

from dataclasses import replace
from sqlite3 import Connection

from meshnode.core import limits
from meshnode.core.addresses import HUMAN, POSTMASTER
from meshnode.core.envelopes import ID_BYTES
from meshnode.core.identity import digest
from meshnode.core.sharing import Contact, Share
from meshnode.core.wording import HOLDS, explain
from meshnode.node.mail.office import Changes, Office
from meshnode.store import inbox, mailboxes, sent
from meshnode.store.inbox import Message
from meshnode.store.sent import Sent

NOTICED = ("expired", "refused", "held")  # the states that a sender is told of


class Postmaster:
    """Writes the notices of one transaction."""

    def __init__(self, office: Office, changes: Changes) -> None:
        self._changes = changes
        self._me, self._name = office.members.me, office.members.own_name
        self._now = office.world.clock.wall()
        self._sending = office.sending

    def alert_caller(self, sent_id: bytes) -> bool:
        """Whether a call is waiting, which will report the news itself. Told now, it won't end before the commit."""
        self._sending.notify(sent_id)
        return sent_id in self._sending

    def put_state(self, db: Connection, message: Sent, state: str, reason: str | None) -> None:
        """For a state that this machine decides, with no word from the recipient."""
        sent.put_state(db, message.id, state, reason)
        self.tell_of_change(db, message, replace(message, state=state, reason=reason, cancelling=False))

    def tell_of_change(self, db: Connection, before: Sent, after: Sent) -> None:
        being_sent = self.alert_caller(after.id)
        mailbox = _mailbox_of(db, after)
        about = f"Your message {after.id.hex()} to {after.address}"
        too_late = before.cancelling and not after.cancelling and after.state in ("delivered", "held", "read")
        if too_late and not being_sent:
            text = f"{about} could not be cancelled: it is {after.state}."
            self._write(db, _notice_id(after.id, "not cancelled"), mailbox, text, after.id, quiet=False)
        if after.state == before.state:
            return
        if after.state in NOTICED:
            self.withdraw_word_of_unread(db, after.id)
        # A notice that has come untrue is taken back if it is still unread, and otherwise corrected.
        misled = before.state in ("expired", "refused") and not inbox.withdraw(db, _notice_id(before.id, before.state))
        if before.state == "held":
            inbox.withdraw(db, _notice_id(before.id, "held"))
        self._changes.mailboxes.add(mailbox)
        if after.reason == "turn_limit" and mailbox != HUMAN:
            self.tell_owner(db, f"Mail from {mailbox} to {after.address} {_what_happened(after)}")
        if being_sent or not (misled or after.state in NOTICED):
            return
        text = f"{about} {_what_happened(after)}"
        if misled:
            text = f"Correction of an earlier notice. {text}"
        # Word of a hold must not wake anyone: the point of the hold is to stop the turns.
        self._write(db, _notice_id(after.id, after.state), mailbox, text, after.id, quiet=after.state == "held")

    def tell_of_hold(self, db: Connection, held: Message) -> None:
        text = (
            f"Mail from {held.address} to {held.mailbox} is being held: the two are at their limit of "
            f"{limits.TURNS_PER_HOUR} turns an hour. It is released when a person prompts that session or runs "
            "`meshnode approve`."
        )
        for mailbox in sorted({held.mailbox, HUMAN}):
            self._write(db, _notice_id(held.id, f"holding {mailbox}"), mailbox, text, None, quiet=True)

    def tell_of_screening(self, db: Connection, held: Message, reason: str) -> None:
        text = f"Mail from {held.address} to {held.mailbox} is held, since {HOLDS[reason]}. See `meshnode held`."
        self._write(db, _notice_id(held.id, f"holding {HUMAN}"), HUMAN, text, None, quiet=False)

    def tell_of_unapproved(self, db: Connection, message: Sent) -> None:
        text = f"Mail from {message.from_agent} to {message.address} waits an hour for you. See `meshnode held`."
        self._write(db, _notice_id(message.id, "unapproved"), HUMAN, text, None, quiet=False)

    def withdraw_word_of_unapproved(self, db: Connection, message: Sent) -> None:
        inbox.withdraw(db, _notice_id(message.id, "unapproved"))

    def tell_of_parting(self, db: Connection, message: Sent) -> None:
        text = (
            f"Your message {message.id.hex()} to {message.address} will get no answer: its owner has ended the share."
        )
        self._write(db, _notice_id(message.id, "parted"), _mailbox_of(db, message), text, message.id, quiet=False)

    def tell_of_pairing(self, db: Connection, guest: Contact, share: Share) -> None:
        text = f"{guest.name} wants to be a guest of {share.name}. See `meshnode held`."
        self._write(db, _notice_id(guest.key, f"pairing {guest.seen_at}"), HUMAN, text, None, quiet=False)

    def tell_of_unread(self, db: Connection, message: Sent, later: int, why: str) -> None:
        """It is not tied to the message, since it must not end a wait for the reply."""
        others = f" So {'is 1 later one' if later == 1 else f'are {later} later ones'}." if later else ""
        minutes = limits.UNREAD_NOTICE // limits.MINUTE
        text = f"Your message {message.id.hex()} to {message.address} is still unread after {minutes} minutes.{others}"
        text = f"{text} {why} Don't send it again."
        self._write(db, _notice_id(message.id, "unread"), _mailbox_of(db, message), text, None, quiet=False)
        sent.note_reminder(db, message.id, "given")

    def withdraw_word_of_unread(self, db: Connection, message_id: bytes) -> None:
        inbox.withdraw(db, _notice_id(message_id, "unread"))

    def tell_owner(self, db: Connection, text: str) -> None:
        """Once a day at most, for the same words."""
        self.tell(db, HUMAN, text, f"alarm {int(self._now // limits.DAY)}")

    def tell(
        self, db: Connection, mailbox: str, text: str, occasion: str, *, about: str = "", quiet: bool = False
    ) -> bytes:
        """`about` tells a repeat by something other than its text."""
        notice_id = _notice_id((about or text).encode(), occasion)
        self._write(db, notice_id, mailbox, text, None, quiet=quiet)
        return notice_id

    def _write(
        self, db: Connection, notice_id: bytes, mailbox: str, text: str, about: bytes | None, *, quiet: bool
    ) -> None:
        if inbox.get(db, notice_id):
            return
        notice = Message(
            id=notice_id,
            mailbox=mailbox,
            sender=self._me,
            principal="node",
            role="full",
            from_machine=self._name,
            from_agent=POSTMASTER,
            position=int(self._now * 1e6),
            reply_to=about,
            quiet=quiet,
            born_at=self._now,
            size=0,
            text=text,
        )
        inbox.add(db, notice)
        if mailbox == HUMAN:
            self._changes.for_owner.add(notice.address)
        self._changes.mailboxes.add(mailbox)


def withdraw_word_of_pairing(db: Connection, guest: Contact) -> None:
    inbox.withdraw(db, _notice_id(guest.key, f"pairing {guest.seen_at}"))


def withdraw_word_of_hold(db: Connection, held: Message) -> None:
    for mailbox in (held.mailbox, HUMAN):
        inbox.withdraw(db, _notice_id(held.id, f"holding {mailbox}"))


def _mailbox_of(db: Connection, message: Sent) -> str:
    return mailboxes.current_name(db, mailboxes.of_asker(db, message.id, message.from_agent))


def _notice_id(about: bytes, occasion: str) -> bytes:
    """One notice per message and occasion, however often it is written."""
    return digest("notice", about + occasion.encode(), ID_BYTES)


def _what_happened(message: Sent) -> str:
    why = explain(message.reason, message.to_machine, message.near) if message.reason else ""
    return {
        "expired": f"has expired. {why}"
        if why
        else f"has expired: {message.to_machine} did not confirm it in {limits.LIFETIME // limits.DAY} days.",
        "refused": f"was {'given up' if message.reason == 'unconfirmed' else 'refused'}. {why}",
        "held": f"is held. {why}",
        "cancelled": "was cancelled.",
    }.get(message.state, "did arrive after all.")
