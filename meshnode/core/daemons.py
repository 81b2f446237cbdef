"""A hub is a client's process that holds several sessions, says what each is doing, and starts turns in them."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol


class Holder(NamedTuple):
    """A process that holds sessions."""

    address: str | None = None  # if it is a hub
    agent: str | None = None  # the name in its environment, which its sessions' commands inherit
    names_sessions: bool = True  # unless it has that name only from whichever window happened to start it
    one_off: bool = False  # it does the one job that it was given, and ends


class Sighting(NamedTuple):
    folder: bytes
    config_dir: bytes
    state: str


class ClientDaemon(Protocol):
    """Its calls raise `Refused`. A state is `idle`, `working`, `awaiting_approval` or `closed`."""

    pid: int

    async def conversations(self) -> list[str]:
        """Those that are open."""

    async def next_change(self) -> tuple[str, str]:
        """A conversation, and its new state."""

    async def look_at(self, conversation: str) -> Sighting | None:
        """None if it is no session: the client has it for its own ends, or it lacks our tools."""

    def may_wake(self) -> bool: ...

    async def wake(self, conversation: str) -> None:
        """Starts a turn with the fixed line."""


class ClientDaemons(Protocol):
    """All that the node knows of one such client."""

    def usual_addresses(self) -> list[str]: ...

    def holder(self, pid: int, config_dir: bytes | None) -> Holder: ...

    def caller(self, meta: Mapping[str, object]) -> str | None:
        """The conversation that has made a tool call."""

    def connect(self, address: str) -> AbstractAsyncContextManager[ClientDaemon]:
        """Refuses with `no_hub` if none listens there."""
