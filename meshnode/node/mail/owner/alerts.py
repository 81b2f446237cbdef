"""Tells the owner's desktop of mail for `human`. Anyone may see a screen, so it shows who has written, and no text."""

import anyio

from meshnode.core import limits
from meshnode.node.jobs import Job
from meshnode.node.mail.office import Changes, Office
from meshnode.store import outbound, totals


class Alerts:
    def __init__(self, office: Office) -> None:
        self._desktop = office.world.desktop
        self._database = office.database
        self.work = self._desktop is not None  # as far as we know
        self._senders: set[str] = set()
        self._alerting = Job(office.tasks, self._alert)
        self._on_change = office.mesh.rosters.announce_soon
        office.changed.subscribe(self._on_changes)

    def _on_changes(self, changes: Changes) -> None:
        if changes.for_owner and self._desktop:
            self._senders |= changes.for_owner
            self._alerting.poke()

    async def _alert(self) -> None:
        assert self._desktop
        (first, *others), self._senders = sorted(self._senders), set()
        who = f"{first} and {len(others)} more" if others else first
        waits = await self._database.read_only(
            lambda db: totals.overall(db, "held") or outbound.unapproved_recipients(db)
        )
        hint = ". Some mail waits for your approval: meshnode held" if waits else ""
        self.work = await self._desktop.notify(f"Mail from {who}. Read it with: meshnode inbox{hint}")
        self._on_change()
        await anyio.sleep(limits.NOTIFICATION_GAP)
