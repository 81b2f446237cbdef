"""Takes a message from a local agent: seals it, commits it, and waits a moment for news of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from sqlite3 import Connection

import anyio

from meshnode.core import limits
from meshnode.core.attachments import Attachments
from meshnode.core.envelopes import PLAIN, Envelope, Labels, Letter, Part, cancellation, message_id, seal_letter
from meshnode.core.identity import Signed
from meshnode.core.receipts import FINAL_STATES
from meshnode.core.texts import check_text
from meshnode.core.wording import explain
from meshnode.node.mail.cargo.receiving import AttachmentReceiver
from meshnode.node.mail.office import Changes, Office
from meshnode.node.mail.owner.approvals import Approvals
from meshnode.node.mail.upkeep.reminders import Reminders
from meshnode.node.signals import Signal
from meshnode.store import outbound, sent, totals
from meshnode.store.sent import Sent
from meshnode.thin.errors import Refused


@dataclass(frozen=True, kw_only=True)
class Draft:
    stamp: bytes  # chosen by the caller, so that its retry is no second message
    from_agent: str
    conversation: str | None = None
    recipient: bytes
    to_agent: str
    text: str
    reply_to: bytes | None = None
    labels: Labels = PLAIN
    files: Sequence[Path] = ()
    is_awaited: bool = False
    needs_approval: bool = False

    @property
    def asks(self) -> bool:
        return self.labels.asks(is_reply=self.reply_to is not None, is_awaited=self.is_awaited)


class Outbox:
    def __init__(
        self,
        office: Office,
        attachment_receiver: AttachmentReceiver,
        reminders: Reminders,
        approvals: Approvals,
        last_position: int,
    ) -> None:
        self._office = office
        self._attachment_receiver = attachment_receiver
        self._reminders = reminders
        self._approvals = approvals
        self._position = last_position
        office.mesh.routes.changed.subscribe(lambda _: office.sending.notify_all())

    async def send(self, draft: Draft) -> Sent:
        with self._office.sending.watch(message_id(self._office.members.me, draft.stamp)) as changed:
            return await self._news(await self.commit(draft), changed, lambda now: now.verdict is not None)

    async def commit(self, draft: Draft) -> Sent:
        """As `send`, with no wait for news."""
        office = self._office
        if draft.text or not draft.files:
            check_text(draft.text)
        office.members.require_membership()
        sent_id = message_id(office.members.me, draft.stamp)
        by_person = draft.labels.is_a_persons(draft.from_agent)
        if office.gate.needs_approval(draft.from_agent, draft.recipient, by_person=by_person):
            draft = replace(draft, needs_approval=True)
        message = await (self._pack_and_seal(draft, sent_id) if draft.files else self._seal(draft, sent_id))
        if draft.needs_approval:
            self._approvals.watch()
        if draft.asks:
            self._reminders.expect()
        return message

    async def _pack_and_seal(self, draft: Draft, sent_id: bytes) -> Sent:
        world = self._office.world
        async with self._attachment_receiver.in_use:
            if earlier := await world.database.run(sent.get, sent_id):  # its cargo must stay as it is
                return earlier
            self._attachment_receiver.note_attachments()
            key = world.random.randbytes(32)
            files, cargo = await world.files.pack(sent_id, key, draft.files)
            if draft.needs_approval:  # the owner is shown what would leave, whatever becomes of the originals
                await world.files.unpack(sent_id, key, files)
            labelled = replace(draft, labels=draft.labels.model_copy(update={"files": files}))
            return await self._seal(labelled, sent_id, cargo, key)

    async def _seal(
        self, draft: Draft, sent_id: bytes, cargo: Attachments | None = None, key: bytes | None = None
    ) -> Sent:
        office = self._office
        letter = Letter(
            needs=draft.labels.needs(),
            id=sent_id,
            from_agent=draft.from_agent,
            to_agent=draft.to_agent,
            position=self._next_position(),
            reply_to=draft.reply_to,
            parts=[Part(kind="text", text=draft.text)],
            labels=draft.labels,
            cargo_key=key,
        )
        envelope = seal_letter(office.members.me, office.directory.card(draft.recipient), draft.stamp, letter, cargo)
        signed = office.members.identity.sign(envelope)
        # Recording now that it is about to leave saves the courier a commit.
        leaving = office.mesh.routes.exists(draft.recipient)
        name, now = office.directory.name(draft.recipient), office.world.clock.wall()

        def store(db: Connection, changes: Changes) -> Sent:
            if earlier := sent.get(db, letter.id):
                return earlier
            if reason := totals.quota_refusal(db, office.members.me, len(signed.body) + envelope.attachments_size):
                raise Refused(reason, explain(reason, "This machine") + " Nothing was sent.")
            message = sent.add(
                db,
                letter,
                stamp=draft.stamp,
                conversation=draft.conversation,
                recipient=draft.recipient,
                to_machine=name,
                now=now,
                reminds=draft.asks,
            )
            if draft.needs_approval:
                return self._approvals.keep(db, message, signed, changes)
            self._keep(db, envelope, signed, leaving)
            changes.recipients.add(draft.recipient)
            changes.with_attachments = bool(cargo)
            return message

        return await office.commit(store)

    async def cancel(self, message: Sent) -> Sent:
        office = self._office
        if message.reason == "awaiting_approval":
            await self._approvals.settle([message], "cancelled")
        envelope = cancellation(office.members.me, message.recipient, message.stamp)
        changes = Changes()

        def store(db: Connection) -> None:
            current = sent.get(db, message.id)
            if not current or current.state in FINAL_STATES or current.cancelling:
                return
            sent.note_reminder(db, message.id, None)
            if outbound.never_left(db, message.id):
                outbound.drop(db, message.id, office.members.me)
                sent.put_state(db, message.id, "cancelled")
            elif message.recipient in office.directory:
                self._keep(db, envelope, office.members.identity.sign(envelope), departed=True)
                changes.recipients.add(message.recipient)
                changes.relays = outbound.offer_again(db, message.id)

        await office.database.run(store)
        with office.sending.watch(message.id) as changed:
            office.changed.emit(changes)
            return await self._news(await self.get(message.id), changed, lambda now: not now.cancelling)

    async def get(self, sent_id: bytes) -> Sent:
        message = await self._office.database.read_only(sent.get, sent_id)
        if message is None:
            raise Refused("no_such_message")
        return message

    def _next_position(self) -> int:
        # The clock keeps the order after a restore from backup, and the counter keeps it when the clock goes back.
        self._position = max(self._position + 1, int(self._office.world.clock.wall() * 1e6))
        return self._position

    def _keep(self, db: Connection, envelope: Envelope, signed: Signed, departed: bool) -> None:
        deadline = self._office.uptime() + limits.LIFETIME
        outbound.keep(db, envelope, signed, self._office.world.clock.wall(), deadline, departed)

    async def _news(self, message: Sent, changed: Signal, answered: Callable[[Sent], bool]) -> Sent:
        has_attachments = message.labels.files and not message.cancelling
        deadline = anyio.current_time() + (limits.ATTACHMENTS_WAIT if has_attachments else limits.SEND_WAIT)
        while not (message.state in FINAL_STATES or answered(message) or await self._has_got_as_far_as_it_can(message)):
            if anyio.current_time() >= deadline or not await changed.wait(deadline - anyio.current_time()):
                break
            message = await self.get(message.id)
        # News that comes while we watch makes no notice, so it must be in what we return.
        while changed.take():
            message = await self.get(message.id)
        return message

    async def _has_got_as_far_as_it_can(self, message: Sent) -> bool:
        """It is with as many relays as are to be had, or waits for the owner, a link or an upgrade."""
        office = self._office
        if message.reason == "awaiting_approval":
            return True
        if office.directory.is_outsider(message.recipient):
            return not office.mesh.routes.exists(message.recipient)
        if not office.needs_relays(message.recipient):
            return bool(message.labels.files) and message.recipient in office.takes_no_files
        await office.mesh.dialler.settled()
        candidates = office.mesh.peer_uptimes.relays_for(message.recipient)
        unanswered = [relay for relay in candidates if message.slots.get(relay, "offered") == "offered"]
        return office.needs_relays(message.recipient) and (len(message.relays) >= limits.RELAYS or not unanswered)
