"""Holds mail for the owner as it is about to be read, since only then is the session's permission mode known."""

from collections.abc import Callable, Sequence
from sqlite3 import Connection

from meshnode.core.controls import Holding
from meshnode.node.mail import notices
from meshnode.node.mail.office import Changes, Office
from meshnode.store import inbox, verdicts
from meshnode.store.inbox import Message


class Holds:
    def __init__(self, office: Office) -> None:
        self.holding_at: Callable[[str], Holding]  # `node.running` supplies it
        self._office = office

    def may_hold(self, holding: Holding) -> bool:
        return holding != Holding() or self._office.controls.guests_off

    def screen(self, db: Connection, mailbox: str, holding: Holding, changes: Changes) -> None:
        for message in inbox.unscreened(db, mailbox, of_members=holding.members is not None):
            if reason := self.reason(message, holding):
                self.hold(db, message, reason, changes)

    def reason(self, message: Message, holding: Holding) -> str | None:
        reason = holding.members if message.role == "full" else holding.outsiders
        return reason or ("guests_off" if message.role == "guest" and self._office.controls.guests_off else None)

    def hold(self, db: Connection, message: Message, reason: str, changes: Changes) -> None:
        """Its sender isn't told which mode the session is in."""
        if not inbox.holds_from(db, message.mailbox, message.sender, message.from_agent, reason):
            notices.Postmaster(self._office, changes).tell_of_screening(db, message, reason)
        inbox.hold(db, message.id, reason)
        if verdicts.get(db, message.id):
            verdicts.give(db, message.id, message.sender, "held", mailbox=message.mailbox, reason="owner_approval")
        self._office.journal.write(db, "hold", f"{_named(message)}: {reason}")
        changes.senders.add(message.sender)

    async def screen_now(self, mailbox: str) -> None:
        if self.may_hold(holding := self.holding_at(mailbox)):
            await self._office.commit(lambda db, changes: self.screen(db, mailbox, holding, changes))

    async def release(self, held: Sequence[Message], *, approved: bool) -> None:
        """Mail that is not `approved` may be held again, for another reason."""
        office = self._office

        def release(db: Connection) -> None:
            for message in held:
                if approved:
                    inbox.approve(db, message.id)
                if inbox.move(db, message, "unread", office.world.clock.wall()):
                    notices.withdraw_word_of_hold(db, message)
                    office.journal.write(db, "approval", f"{_named(message)}: {'approved' if approved else 'released'}")

        for message in held:
            office.turns.reset_pair(message.mailbox, message.sender, message.from_agent)
        await self._change(release, held)

    async def release_for(self, reason: str, mailbox: str | None = None) -> None:
        """What was held for a reason that has passed."""
        held = await self._office.database.run(inbox.held, mailbox)
        await self.release([message for message in held if message.reason == reason], approved=False)

    async def deny(self, messages: Sequence[Message], reason: str = "denied") -> None:
        def deny(db: Connection) -> None:
            for message in messages:
                if inbox.withdraw(db, message.id):
                    notices.withdraw_word_of_hold(db, message)
                    verdicts.give(db, message.id, message.sender, "refused", reason=reason)
                    self._office.journal.write(db, "refusal", f"{_named(message)}: {reason}")

        await self._change(deny, messages)
        for message in messages:
            if message.labels.files and not await self._office.database.run(inbox.get, message.id):
                await self._office.world.files.drop_saved(message.id)

    async def _change(self, change: Callable[[Connection], None], messages: Sequence[Message]) -> None:
        if messages:
            await self._office.database.run(change)
            mailboxes, senders = {each.mailbox for each in messages}, {each.sender for each in messages}
            self._office.changed.emit(Changes(mailboxes=mailboxes, senders=senders))


def _named(message: Message) -> str:
    """Without its id, which releases it."""
    return f"from {message.address} to {message.mailbox}"
