"""Decides whether the mail in a tool result was shown: it was if it was flushed, and no cancellation followed."""

import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import anyio

from meshnode.core import limits
from meshnode.node.calls.caller import Caller
from meshnode.runtime.jobs import Signal
from meshnode.thin.errors import Refused

log = logging.getLogger(__name__)


class PendingReads:
    """For one pipe. A request is named by its id, as JSON."""

    def __init__(self) -> None:
        self._open: set[str] = set()  # passed to the SDK, and neither answered nor cancelled
        self._answered: dict[str, Caller] = {}
        self._flushed: dict[str, tuple[float, Caller]] = {}  # with the end of its grace, earliest first
        self._any_flushed = Signal()

    def opened(self, request: str) -> None:
        self._open.add(request)

    @asynccontextmanager
    async def showing(self, request: str, caller: Caller) -> AsyncIterator[None]:
        try:
            yield
            if request in self._open and caller.leased:
                self._answered[request] = caller
        finally:
            if self._answered.get(request) is not caller:
                await _settle([caller], shown=False)

    async def flushed(self, request: str) -> None:
        self._open.discard(request)
        if caller := self._answered.pop(request, None):
            if request in self._flushed:  # the client uses its ids again
                await _settle([self._flushed.pop(request)[1]], shown=True)
            self._flushed[request] = anyio.current_time() + limits.CANCEL_GRACE, caller
            self._any_flushed.notify()

    async def cancelled(self, request: str) -> None:
        self._open.discard(request)
        if request in self._answered:
            await _settle([self._answered.pop(request)], shown=False)
        elif request in self._flushed:
            await _settle([self._flushed.pop(request)[1]], shown=False)

    async def run(self, turn_ended: Signal) -> None:
        """A turn that has come to its end was not cancelled, so its reads need no more grace."""
        while True:
            if not self._flushed:
                await self._any_flushed.wait()
                turn_ended.take()
                continue
            first_due, _ = next(iter(self._flushed.values()))
            ended = await turn_ended.wait(max(first_due - anyio.current_time(), limits.RECEIPT_DELAY))
            due = [request for request, (at, _) in self._flushed.items() if ended or at <= anyio.current_time()]
            await _settle([self._flushed.pop(request)[1] for request in due], shown=True)

    async def close(self) -> None:
        await _settle((caller for _, caller in self._flushed.values()), shown=True)
        await _settle(self._answered.values(), shown=False)


async def _settle(callers: Iterable[Caller], *, shown: bool) -> None:
    if holding := [caller for caller in callers if caller.leased]:
        # One commit for all of them.
        first, *others = holding
        first.leased += [message for caller in others for message in caller.leased]
        try:
            await first.settle(shown=shown)
        except Refused as refusal:
            log.warning("%s", refusal)
