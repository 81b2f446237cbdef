"""A link's life: made, opened, revoked or expired. A copy is on disk only while some link to it is open."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from sqlite3 import Connection
from typing import BinaryIO

import anyio

from invites.codes import SECRET_BYTES
from meshnode.core import limits
from meshnode.core.attachments import safe_names
from meshnode.core.envelopes import ID_BYTES
from meshnode.core.identity import digest
from meshnode.core.wording import size_in_words
from meshnode.node.jobs import Job
from meshnode.node.mail.notices import Postmaster
from meshnode.node.mail.office import Changes
from meshnode.node.node import Node
from meshnode.node.oneoff import refusals
from meshnode.node.signals import Signal, Signals
from meshnode.store import mailboxes, oneoffs
from meshnode.store.oneoffs import OneOff, Snapshot, Snapshots
from meshnode.thin.errors import Refused


def link_id(secret: bytes) -> bytes:
    return digest("one-off link", secret, ID_BYTES)


class OneOffLinks:
    def __init__(self, node: Node, snapshots: Snapshots) -> None:
        self.node = node
        self.snapshots = snapshots
        self.changed = Signals[bytes]()  # by link, when it is opened or revoked
        self._office = node.mail.office
        self._database = node.world.database
        self._turn = anyio.Lock()  # keeps the rows and the copies in step
        self._look_again = Signal()

    def start(self) -> None:
        self.node.mesh.disturbed.subscribe(self._look_again.notify)  # a timer stands still while the machine sleeps
        Job(self.node.tasks, self._expire_for_ever).poke()

    def now(self) -> float:
        return self.node.world.clock.wall()

    async def make(self, mailbox: str, content: Path | str, readers: int) -> tuple[Snapshot, dict[bytes, OneOff]]:
        """The links are by their secrets, which are kept nowhere."""
        if self.node.controls.paused:
            raise Refused("paused", "This machine is paused, so no link was made. See `meshnode resume`.")
        name = safe_names([content.name])[0] if isinstance(content, Path) else None
        secrets = [self.node.world.random.randbytes(SECRET_BYTES) for _ in range(readers)]
        async with self._turn:
            try:
                snapshot = await self.snapshots.take(content)
                expires_at = self.now() + limits.ONE_OFF_LIFETIME
                links = [
                    OneOff(link_id(s), mailbox, name, snapshot.size, snapshot.hash, "open", expires_at) for s in secrets
                ]
                await self._database.run(_add, links)
            finally:
                await self._drop_unneeded()
        for link in links:
            self.note(link, f"was made by {mailbox} for {name or 'a note'} ({size_in_words(link.size)})")
        return snapshot, dict(zip(secrets, links, strict=True))

    def require_running(self) -> None:
        if self.node.controls.paused:
            raise refusals.refusal("paused")

    async def open(self, link: OneOff, on_turn: Callable[[], None]) -> BinaryIO:
        """It is spent before a byte leaves, so no race and no crash can give it to two readers.

        `on_turn` comes first, and only for the reader whose turn it is, so that the listener won't drop that one.
        """

        def spend(db: Connection, is_whole: bool) -> None:
            refusals.require_openable((oneoffs.get(db, link.id) or link).standing(self.now()))
            self.require_running()
            if not is_whole:
                raise refusals.refusal("lost")
            oneoffs.put(db, replace(link, state="opened", opened_at=self.now()))

        async with self._turn:
            refusals.require_openable((await self.current(link)).standing(self.now()))
            on_turn()
            file = await self.snapshots.open(link.snapshot)
            try:
                await self._database.run(spend, file is not None)
                await self._drop_unneeded()
            except BaseException:
                if file:
                    file.close()
                raise
        assert file
        self.changed.notify(link.id)
        return file

    async def revoke(self, link: OneOff) -> OneOff:
        """One that has been opened then takes no answer."""

        def revoke(db: Connection) -> OneOff:
            found = oneoffs.get(db, link.id) or link
            if found.state == "answered":
                raise Refused("link_spent", "That link has been opened and answered already.")
            oneoffs.put(db, revoked := replace(found, state="revoked"))
            return revoked

        async with self._turn:
            revoked = await self._database.run(revoke)
            await self._drop_unneeded()
        self.changed.notify(link.id)
        self.note(link, "was revoked")
        return revoked

    async def current(self, link: OneOff) -> OneOff:
        return await self._database.read_only(oneoffs.get, link.id) or replace(link, state="expired", opened_at=None)

    def note(self, link: OneOff, what: str) -> None:
        self._office.journal.note("link", f"one-off link {link.id.hex()} {what}")

    async def tell_maker(self, link: OneOff, what: str) -> None:
        await self._office.commit(lambda db, changes: self._tell(db, changes, link, what))
        self.note(link, what)

    def _tell(self, db: Connection, changes: Changes, link: OneOff, what: str) -> None:
        text = f"Your one-off link {link.id.hex()} {what}."
        Postmaster(self._office, changes).tell(
            db, mailboxes.current_name(db, link.mailbox), text, "one-off", quiet=True
        )

    async def _drop_unneeded(self) -> None:
        """A failure is left to the timer's retries, since the change to the link itself stands."""
        self._look_again.notify()
        with anyio.CancelScope(shield=True), suppress(Refused):
            await self._keep_copies_of_open_links()

    async def _keep_copies_of_open_links(self) -> list[OneOff]:
        links = [
            link for link in await self._database.read_only(oneoffs.unopened) if link.standing(self.now()) == "open"
        ]
        await self.snapshots.keep_only({link.snapshot for link in links})
        return links

    async def _expire_for_ever(self) -> None:
        what = "has expired unopened"

        def expire(db: Connection, changes: Changes) -> list[OneOff]:
            expired = [link for link in oneoffs.unopened(db) if link.standing(self.now()) == "expired"]
            for link in expired:
                oneoffs.put(db, replace(link, state="expired"))
                self._tell(db, changes, link, what)
            oneoffs.forget(db, self.now() - limits.ONE_OFF_MEMORY)
            return expired

        while True:
            async with self._turn:
                still_open = await self._keep_copies_of_open_links()  # first, since it works on a full disk
                for link in await self._office.commit(expire):
                    self.note(link, what)
            await self._look_again.wait(min((link.expires_at for link in still_open), default=math.inf) - self.now())


def _add(db: Connection, links: Sequence[OneOff]) -> None:
    waiting = [*oneoffs.unopened(db), *links]
    cure = "Revoke some, or let them expire. See `meshnode link --list`."
    if len(waiting) > limits.ONE_OFFS_OPEN:
        raise Refused("too_many_links", f"Up to {limits.ONE_OFFS_OPEN} links can be open at once. {cure}")
    if sum({link.snapshot: link.size for link in waiting}.values()) > limits.ONE_OFF_STORE_BYTES:
        limit = limits.ONE_OFF_STORE_BYTES // limits.MIB
        raise Refused("links_too_large", f"Open links can hold up to {limit} MiB in all. {cure}")
    for link in links:
        oneoffs.put(db, link)
