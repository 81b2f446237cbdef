"""Answers HTTP requests from curl: the reader of a one-off link, or the download of an invite.

Whoever shows no valid secret gets the same empty 404. The listener limits a stranger's bytes and time, and those limits
are lifted only for the download that spends a link, and for one answer to it at a time.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

import anyio
from anyio.abc import ByteStream

from invites import one_off
from invites.exchange import Exchange
from meshnode.core import limits
from meshnode.errors import Refused
from meshnode.mesh.joining import Inviter
from meshnode.net.streams import BROKEN
from meshnode.runtime.owner import Journal
from meshnode.sharing import one_off_links
from meshnode.sharing.one_off_links import OneOffLinks, link_id
from meshnode.store import oneoffs
from meshnode.store.database import Database
from meshnode.store.oneoffs import OneOff

Trust = Callable[[], None]  # lifts the listener's limits for this connection


@dataclass(eq=False, repr=False)
class HttpServer:
    """Serves curl: the reader of a one-off link, or the download of an invite."""

    _database: Database
    _journal: Journal
    _inviter: Inviter
    _one_offs: OneOffLinks

    def __post_init__(self) -> None:
        self._being_answered: set[bytes] = set()

    async def serve(self, stream: ByteStream, trust: Trust) -> None:
        """Answer one request. For a one-off link, a POST opens or answers it, and a GET asks whether it could."""
        if not (exchange := await Exchange.begin(stream)):
            return
        if not (target := one_off.parse_target(exchange.target)):
            await self._inviter.answer_download(exchange)
            return
        link = await self._database.read_only(oneoffs.get, link_id(target.secret))
        if link is None or exchange.method not in ("GET", "POST"):
            self._journal.note("refusal", "a one-off link that this machine does not know")
            await exchange.respond(HTTPStatus.NOT_FOUND)
            return
        try:
            require = one_off_links.require_answerable if target.answers else one_off_links.require_openable
            require(link.standing(self._one_offs.now()))
            self._one_offs.require_unpaused()
            if exchange.method == "GET":
                await exchange.respond(HTTPStatus.OK)
            else:
                await (self._take_answer if target.answers else self._hand_over)(exchange, link, trust)
        except Refused as refused:
            step = "answered" if target.answers else "opened"
            self._journal.note("refusal", f"one-off link {link.id.hex()} could not be {step}: {refused.code}")
            # A GET only asks how things stand, and curl would hide the body of an error.
            status = HTTPStatus.OK if exchange.method == "GET" else HTTPStatus.CONFLICT
            await exchange.respond(status, str(one_off_links.for_reader(refused)).encode())

    async def _hand_over(self, exchange: Exchange, link: OneOff, trust: Trust) -> None:
        """Spend a link and send its content. If the download is cut short, tell the link's maker."""
        file = await self._one_offs.open(link, on_chosen=trust)
        self._one_offs.note(link, "was opened")
        is_sent = False
        try:
            with file, suppress(*BROKEN, Refused), anyio.move_on_after(limits.ONE_OFF_DOWNLOAD):
                await exchange.respond_in_pieces(link.size, self._one_offs.snapshots.pieces(file))
                is_sent = True
        finally:
            if not is_sent:
                with suppress(Refused):
                    await self._one_offs.tell_maker(link, "was opened, but the download was cut short. Make a new one")

    async def _take_answer(self, exchange: Exchange, link: OneOff, trust: Trust) -> None:
        """Receive a reader's answer, and file it as mail for the link's maker."""
        if exchange.length is None:
            raise one_off_links.refusal("no_length")
        if exchange.length > limits.TEXT_BYTES:
            raise one_off_links.refusal("text_too_long")
        if link.id in self._being_answered:
            raise one_off_links.refusal("busy")
        self._being_answered.add(link.id)
        try:
            trust()
            with anyio.move_on_after(limits.ONE_OFF_UPLOAD):
                await self._one_offs.file_answer(link, await exchange.body())
                self._one_offs.note(link, "was answered")
                await exchange.respond(HTTPStatus.OK, one_off.TAKEN.encode())
        finally:
            self._being_answered.remove(link.id)
