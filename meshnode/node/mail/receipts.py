"""Sends this machine's verdicts to their senders, directly or by relays, until each is acknowledged."""

from collections.abc import Sequence

from meshnode.core import limits
from meshnode.core.identity import Signed
from meshnode.core.receipts import Verdict, write_receipt
from meshnode.net.frames import Slips
from meshnode.net.link import Link
from meshnode.node.jobs import Jobs
from meshnode.node.mail.office import Office
from meshnode.node.mail.tracking import Tracking
from meshnode.store import verdicts
from meshnode.store.verdicts import Given
from meshnode.thin.errors import Refused


class Receipts:
    def __init__(self, office: Office, tracking: Tracking) -> None:
        self._office = office
        self._tracking = tracking
        self._direct = Jobs(office.tasks, self._send, gather=limits.RECEIPT_DELAY)
        self._relayed = Jobs(office.tasks, self._give_to_relay, gather=limits.RECEIPT_DELAY)
        self._given_up_to: dict[tuple[bytes, bytes], int] = {}  # by sender and relay
        self._away: set[bytes] = set()  # senders with verdicts to hear that we can't get to them
        office.changed.subscribe(lambda changes: self._direct.poke_all(changes.senders))
        office.mesh.routes.changed.subscribe(self._direct.poke)
        office.mesh.links.opened.subscribe(self._on_link)

    def current(self, sender: bytes, given: Sequence[Given]) -> list[Verdict]:
        """Each with who is at its mailbox now."""
        presence = {mailbox: self._office.presence(mailbox) for _, mailbox in given if mailbox}
        if sender not in self._office.members:
            presence = {mailbox: each.model_copy(update={"account": None}) for mailbox, each in presence.items()}
        return [
            verdict.model_copy(update={"presence": presence[mailbox]})
            if mailbox and verdict.state != "read"
            else verdict
            for verdict, mailbox in given
        ]

    def write(self, sender: bytes, current: Sequence[Verdict]) -> Signed:
        members = self._office.members
        return write_receipt(members.identity, self._office.directory.card(sender), current)

    async def _send(self, sender: bytes) -> None:
        office = self._office
        while sender in office.directory:
            given, _ = await office.database.run(verdicts.unacknowledged, sender, 0)
            if not given:
                break
            if not office.mesh.routes.exists(sender):
                self._use_relays(sender)
                return
            try:
                outcome = await office.mesh.routes.ask(
                    sender, Slips(slips=[self.write(sender, self.current(sender, given))])
                )
                await self._tracking.take(outcome.slips, sender)
                if await office.database.run(verdicts.is_unacknowledged, given[0].verdict):
                    raise Refused("not_acknowledged")
            except Refused:
                self._use_relays(sender)
                raise
            if len(given) < limits.BATCH_ITEMS:
                break
        self._away.discard(sender)

    def _use_relays(self, sender: bytes) -> None:
        if sender not in self._office.members:
            return
        self._away.add(sender)
        for relay in self._office.mesh.peer_uptimes.relays_for(sender)[: limits.RELAYS]:
            self._relayed.poke((sender, relay))

    async def _give_to_relay(self, pair: tuple[bytes, bytes]) -> None:
        office, (sender, relay) = self._office, pair
        while sender in office.directory and office.mesh.links.to(relay):
            given, last = await office.database.run(verdicts.unacknowledged, sender, self._given_up_to.get(pair, 0))
            if not given:
                return
            await office.mesh.routes.ask(relay, Slips(slips=[self.write(sender, self.current(sender, given))]))
            self._given_up_to[pair] = last

    def _on_link(self, link: Link) -> None:
        # It may have dropped what we gave it before. If it hasn't, it ignores the repeat.
        self._given_up_to = {pair: seq for pair, seq in self._given_up_to.items() if pair[1] != link.peer}
        self._direct.poke_all(self._away)
