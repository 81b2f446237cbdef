"""Tells a sender, once, that what it has asked lies unread."""

from collections import defaultdict
from sqlite3 import Connection

from meshnode.core import limits
from meshnode.node.jobs import Job
from meshnode.node.mail.notices import Postmaster
from meshnode.node.mail.office import Changes, Office
from meshnode.node.mail.summaries import standing_in_words
from meshnode.node.signals import Signal
from meshnode.store import sent
from meshnode.store.sent import Sent


class Reminders:
    def __init__(self, office: Office) -> None:
        self._office = office
        self._reminding = Job(office.tasks, self._remind_while_any)
        self._look_again = Signal()
        office.mesh.disturbed.subscribe(self._look_again.notify)

    def expect(self) -> None:
        self._reminding.poke()

    async def _remind_while_any(self) -> None:
        office = self._office
        while (oldest := await office.database.read_only(sent.oldest_to_remind)) is not None:
            age = office.world.clock.wall() - oldest
            if age < limits.UNREAD_NOTICE:
                await self._look_again.wait(limits.UNREAD_NOTICE - max(age, 0))
                if age >= 0:  # or the clock was set back, and it has had its time
                    continue
            await self._look_again.wait(limits.UNREAD_SETTLE)
            await self._remind(max(oldest, office.world.clock.wall() - limits.UNREAD_NOTICE))

    async def _remind(self, sent_by: float) -> None:
        """One notice for all that one agent has asked of another."""
        told: set[tuple[str, str]] = set()

        def remind(db: Connection, changes: Changes) -> tuple[set[tuple[str, str]], bool]:
            postmaster = Postmaster(self._office, changes)
            unread, any_more = sent.take_to_remind(db, sent_by)
            pairs: dict[tuple[str, str], list[Sent]] = defaultdict(list)
            for message in unread:
                pairs[message.from_agent, message.address].append(message)
            for first, *others in pairs.values():
                if (first.from_agent, first.address) not in told:
                    postmaster.tell_of_unread(db, first, len(others), standing_in_words(self._office, first))
            return set(pairs), any_more

        any_more = True
        while any_more:
            pairs, any_more = await self._office.commit(remind)
            told |= pairs
