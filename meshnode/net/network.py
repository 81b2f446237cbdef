"""What the node needs of a network. `tls` is the real one; tests have another, in memory.

Tries a machine's addresses together, each with a head start over the next.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, NamedTuple, Protocol

import anyio
from anyio.abc import ByteStream
from pydantic import Field

from meshnode.core import limits
from meshnode.core.endpoints import Endpoint
from meshnode.core.wire import Key, Wire
from meshnode.net.streams import BROKEN as BROKEN
from meshnode.net.tailnet import Tailnet
from meshnode.thin.errors import Refused


class Dialled(NamedTuple):
    stream: ByteStream
    tls_key: bytes  # that the other end has proved to hold
    endpoint: str


class Network(Protocol):
    tailnet: Tailnet | None

    def endpoints(self) -> list[str]:
        """Where others may reach this node."""

    async def dial(self, endpoint: str) -> Dialled: ...

    async def serve(self, handle: Callable[[ByteStream], Awaitable[None]]) -> None:
        """Hands over each connection as it comes, before any work is spent on it."""

    async def secure(self, connection: ByteStream) -> ByteStream:
        """The listener's half of TLS."""

    async def changed(self) -> None:
        """Returns when an interface has changed or the clock has jumped, as it does after sleep."""


class Beacon(Wire):
    machine: Key
    endpoints: Annotated[list[Endpoint], Field(max_length=limits.ENDPOINTS)]


class Finder(Protocol):
    async def run(self, secret: bytes, own: Beacon, found: Callable[[Beacon], Awaitable[None]]) -> None:
        """Shows `own` to those who know the secret, and reports theirs, until it is cancelled."""


async def race(network: Network, endpoints: Sequence[str], is_wanted: Callable[[bytes], bool]) -> Dialled:
    """The first connection whose TLS key is the wanted one. Nothing is said on any."""
    winners: list[Dialled] = []
    failures = dict.fromkeys(endpoints, "no answer")

    async def attempt(endpoint: str, failed: anyio.Event) -> None:
        try:
            with anyio.move_on_after(limits.DIAL_TIMEOUT):
                dialled = await network.dial(endpoint)
                if not winners and is_wanted(dialled.tls_key):
                    winners.append(dialled)
                    tasks.cancel_scope.cancel()
                    return
                failures[endpoint] = "another machine answered"
                await anyio.aclose_forcefully(dialled.stream)
        except BROKEN as error:
            failures[endpoint] = getattr(error, "strerror", None) or "no connection"
        failed.set()

    try:
        async with anyio.create_task_group() as tasks:
            for endpoint in failures:
                failed = anyio.Event()
                tasks.start_soon(attempt, endpoint, failed)
                with anyio.move_on_after(limits.DIAL_STAGGER):
                    await failed.wait()
    except BaseException:
        for winner in winners:
            await anyio.aclose_forcefully(winner.stream)
        raise
    if not winners:
        tried = ", ".join(f"{endpoint} ({why})" for endpoint, why in failures.items())
        raise Refused("unreachable", tried or "no address is known")
    return winners[0]


async def reach(network: Network, endpoints: Sequence[str], tls_key: bytes) -> str:
    """One of the endpoints at which that key answers."""
    dialled = await race(network, endpoints, lambda key: key == tls_key)
    await anyio.aclose_forcefully(dialled.stream)
    return dialled.endpoint
