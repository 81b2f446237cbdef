"""The sender's side of relaying: chooses up to three members, gives them copies, and releases them again."""

import logging
import sys
from sqlite3 import Connection

from meshnode.net.frames import Hold, Release
from meshnode.net.link import Link
from meshnode.node.jobs import Jobs
from meshnode.node.mail.cargo.sending import AttachmentSender
from meshnode.node.mail.office import Changes, Office
from meshnode.store import history, outbound
from meshnode.store.outbound import QueuedEnvelope
from meshnode.thin.errors import Refused

log = logging.getLogger(__name__)


class Relays:
    def __init__(self, office: Office, attachment_sender: AttachmentSender) -> None:
        self._office = office
        self._attachment_sender = attachment_sender
        self._choosing = Jobs(office.tasks, self._choose)
        self._feeding = Jobs(office.tasks, self._feed)
        self._loading = Jobs(office.tasks, self._load)
        self._welcoming = Jobs(office.tasks, self._welcome)
        self._chosen_up_to: dict[bytes, int] = {}  # by recipient; saves going over a long queue for each message
        office.changed.subscribe(self._on_changes)
        office.mesh.routes.changed.subscribe(self.reconsider)
        office.mesh.links.opened.subscribe(self._on_link)

    def reconsider(self, recipient: bytes, after: int = 0) -> None:
        self._chosen_up_to[recipient] = min(self._chosen_up_to.get(recipient, 0), after)
        if self._office.needs_relays(recipient):
            self._choosing.poke(recipient)

    def reconsider_all(self, after: int = 0) -> None:
        for recipient in self._office.members.others:
            self.reconsider(recipient, after)

    def _on_changes(self, changes: Changes) -> None:
        self._choosing.poke_all(filter(self._office.needs_relays, changes.recipients))
        self._feeding.poke_all(changes.relays)

    def _on_link(self, link: Link) -> None:
        self._feeding.poke(link.peer)
        self._welcoming.poke(link.peer)

    async def _welcome(self, relay: bytes) -> None:
        await self._office.database.run(outbound.forget_declines, relay)  # it may have room by now
        self.reconsider_all()

    async def _choose(self, recipient: bytes) -> None:
        office = self._office
        await office.mesh.dialler.settled()  # or the first to answer would be chosen, and not the best
        while office.needs_relays(recipient) and (candidates := office.mesh.peer_uptimes.relays_for(recipient)):
            after = self._chosen_up_to.get(recipient, 0)
            self._chosen_up_to[recipient] = sys.maxsize  # `reconsider` may lower it meanwhile
            last = None
            try:
                last = await office.database.run(
                    outbound.choose_relays, office.members.me, recipient, after, candidates
                )
            finally:
                self._chosen_up_to[recipient] = min(self._chosen_up_to[recipient], last or after)
            if last is None:
                return
            self._feeding.poke_all(candidates)

    async def _feed(self, relay: bytes) -> None:
        office = self._office
        self._loading.poke(relay)
        while office.mesh.links.to(relay):
            if ids := await office.database.run(outbound.to_release, relay):
                await office.mesh.routes.ask(relay, Release(ids=ids))
                await office.database.run(outbound.note_released, relay, ids)
            elif copies := await office.database.run(outbound.offered_to, relay, False):
                await self._offer(relay, copies)
            else:
                return

    async def _load(self, relay: bytes) -> None:
        """Those with cargo, beside the others."""
        office = self._office
        while office.mesh.links.to(relay) and (copies := await office.database.run(outbound.offered_to, relay, True)):
            await self._offer(relay, copies, await self._attachment_sender.bring(copies[0], relay))

    async def _offer(self, relay: bytes, copies: list[QueuedEnvelope], attachments_refusal: str | None = None) -> None:
        office = self._office
        declined = [attachments_refusal]
        if not attachments_refusal:
            declined = (await office.mesh.routes.ask(relay, Hold(parcels=office.parcels(copies)))).declined
        if len(declined) != len(copies):
            raise Refused("malformed")
        answers = [(copy.seq, "declined" if reason else "held") for copy, reason in zip(copies, declined, strict=True)]

        def note(db: Connection) -> None:
            outbound.note_relay_answers(db, relay, answers)
            for copy, reason in zip(copies, declined, strict=True):
                step = history.Step(office.world.clock.wall(), "declined" if reason else "relayed", relay)
                history.add_step(db, copy.id, step)

        await office.database.run(note)
        for copy in copies:
            office.sending.notify(copy.id)
        if reasons := sorted(set(filter(None, declined))):
            log.warning("%s declined to relay: %s", office.members.name(relay), ", ".join(reasons))
            await office.database.sweeper.after_refusals(reasons)
            self.reconsider_all(after=min(seq for seq, state in answers if state == "declined") - 1)
