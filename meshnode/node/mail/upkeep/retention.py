"""Deletes old history, as the owner's settings say. Mail that is unread or on its way is never touched."""

import anyio

from meshnode.core import limits
from meshnode.node.jobs import Job
from meshnode.node.mail.cargo.receiving import AttachmentReceiver
from meshnode.node.mail.office import Office
from meshnode.store import history, runs
from meshnode.store.search import SearchIndex


class Retention:
    def __init__(self, office: Office, attachment_receiver: AttachmentReceiver, search_index: SearchIndex) -> None:
        self._search_index = search_index
        self._office = office
        self._attachment_receiver = attachment_receiver
        self._pruning = Job(office.tasks, self._prune_for_ever)

    def start(self) -> None:
        self._pruning.poke()

    async def _prune_for_ever(self) -> None:
        history_days, file_days = self._office.world.keeping
        while True:
            if history_days:
                await self._prune_mail(self._days_ago(history_days))
            await self._prune_files(self._days_ago(file_days) if file_days else 0)
            await anyio.sleep(limits.PRUNE_INTERVAL)

    async def _prune_mail(self, before: float) -> None:
        for table in history.TABLES:
            after: int | None = 0
            while after is not None:
                after, deleted = await self._office.database.run(history.prune, table, after, before)
                if deleted:
                    self._search_index.discard()
        await self._office.database.run(runs.prune, before)

    async def _prune_files(self, read_before: float) -> None:
        """Also those of mail that is gone, or that a crash kept from being filed."""
        files = self._office.world.files
        for message_id in sorted(files.saved_ids()):
            async with self._attachment_receiver.in_use:
                if not await self._office.database.run(history.keeps_files, message_id, read_before):
                    await files.drop_saved(message_id)

    def _days_ago(self, days: float) -> float:
        return self._office.world.clock.wall() - days * limits.DAY
