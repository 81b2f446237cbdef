"""Ends mail that can't arrive: its lifetime is over, or its sender or recipient has left the mesh."""

import logging
import math
from dataclasses import replace
from sqlite3 import Connection
from typing import Literal

from meshnode.core import limits
from meshnode.node.jobs import Job
from meshnode.node.mail.notices import Postmaster
from meshnode.node.mail.office import Changes, Office
from meshnode.node.mail.relaying.as_sender import Relays
from meshnode.node.signals import Signal
from meshnode.store import facts, machines, outbound, sent, verdicts
from meshnode.thin.errors import Refused

log = logging.getLogger(__name__)


def saved_uptime(db: Connection) -> float:
    """The saved reading and the newest deadline check each other, so that one damaged number can't expire all mail."""
    saved = facts.get(db, "odometer", 0.0)
    _, last = outbound.deadlines(db) or (saved, saved)
    if saved > last:  # the save would have ended that mail
        return last - limits.LIFETIME
    # After a crash, the deadline may show that the node ran on past its last save.
    return max(saved, min(last - limits.LIFETIME, saved + limits.SAVE_INTERVAL))


class Endings:
    def __init__(self, office: Office, relays: Relays) -> None:
        self._office = office
        self._relays = relays
        self._next_deadline = math.inf
        self._renewed_up_to = -math.inf
        self._look_again = Signal()
        self._stranding = Job(office.tasks, self._end_stranded)
        office.changed.subscribe(self._on_changes)
        office.mesh.disturbed.subscribe(self._look_again.notify)
        office.directory.changed.subscribe(self._stranding.poke)

    async def run(self) -> None:
        self._stranding.poke()
        try:
            while True:
                await self._keep_time()
                await self._look_again.wait(min(limits.SAVE_INTERVAL, self._next_deadline - self._office.uptime()))
        finally:
            await self._keep_time()

    def _on_changes(self, changes: Changes) -> None:
        if changes.deadline < self._next_deadline:
            self._next_deadline = changes.deadline
            self._look_again.notify()

    async def _keep_time(self) -> None:
        office = self._office
        uptime, peer_uptimes = office.uptime(), office.mesh.peer_uptimes.current()
        born_by = office.world.clock.wall() - limits.LIFETIME

        def save(db: Connection, changes: Changes) -> None:
            facts.put(db, "odometer", uptime)
            machines.put_peer_uptimes(db, peer_uptimes)
            verdicts.drop_overdue_carried(db, uptime)
            for message_id, sender in outbound.overdue(db, uptime):
                self._end(db, changes, message_id, sender, "expired")
            # The relays' seven days have run on while this node was stopped, so their copies may end before ours.
            changes.relays |= outbound.renew_relay_copies(db, self._renewed_up_to, born_by)

        try:
            await office.commit(save)
            self._renewed_up_to = born_by
            self._next_deadline, _ = await office.database.run(outbound.deadlines) or (math.inf, 0)
        except Refused as refusal:
            log.warning("%s", refusal)
            self._next_deadline = uptime + limits.RETRY_LONGEST

    async def _end_stranded(self) -> None:
        remaining = self._office.directory.everyone()

        def end(db: Connection, changes: Changes) -> None:
            outbound.keep_only_relays(db, remaining)
            for message_id, sender in outbound.stranded(db, remaining):
                self._end(db, changes, message_id, sender, "refused")

        await self._office.commit(end)
        self._relays.reconsider_all()

    def _end(
        self, db: Connection, changes: Changes, message_id: bytes, sender: bytes, state: Literal["expired", "refused"]
    ) -> None:
        own, never_left = sent.get(db, message_id), outbound.never_left(db, message_id)
        changes.relays |= outbound.drop(db, message_id, sender)
        if not own:
            return
        postmaster = Postmaster(self._office, changes)
        if own.verdict:  # it is only the cancellation that ends
            postmaster.tell_of_change(db, own, replace(own, cancelling=False))
        elif state == "expired":
            postmaster.put_state(db, own, state, None)
        else:
            postmaster.put_state(db, own, state, self._why_parted(own.recipient) if never_left else "unconfirmed")

    def _why_parted(self, recipient: bytes) -> str:
        members = self._office.members
        if members.me not in members:
            return "left_mesh"
        return "machine_removed" if members.now.was_admitted(recipient) else "link_ended"
