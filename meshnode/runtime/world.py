"""Everything outside the node. Passing it in lets tests run the same code on a virtual clock and network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple, Protocol

from invites.release import Release
from meshnode.core.controls import Preferences
from meshnode.core.daemons import ClientDaemons
from meshnode.net.network import Finder, Network
from meshnode.store.database import Database
from meshnode.store.file_store import FileStore
from meshnode.store.oneoffs import Snapshots
from meshnode.thin.home import Home


class Clock(Protocol):
    def wall(self) -> float:
        """May be wrong and may jump, so no message's fate depends on it."""

    def elapsed(self) -> float:
        """Only goes forward, also while the machine sleeps."""


class Uptime:
    """Counts the seconds that this node has run, over all its starts and with sleep included.

    The lifetime of a message is counted in uptime, so that a wrong wall clock can't expire it.
    """

    def __init__(self, clock: Clock, saved: float) -> None:
        self._clock = clock
        self._offset = saved - clock.elapsed()

    def now(self) -> float:
        return self._offset + self._clock.elapsed()


class Process(NamedTuple):
    pid: int
    started: int  # tells it from a later process with the same pid


class Processes(Protocol):
    def find(self, pid: int) -> Process | None: ...

    def lineage(self, pid: int) -> list[Process]:
        """The process, its parent, and so on."""


class Bells(Protocol):
    """Ringing a session's bell makes its client start a waiter."""

    def exists(self, pid: int) -> bool: ...

    def ring(self, pid: int) -> None: ...

    def remove(self, pid: int) -> None: ...

    def idle_since(self, pid: int, config_dir: bytes) -> float | None:
        """The wall time since which the client itself says that it is idle."""


class RetentionDays(NamedTuple):
    """For how many days mail and files are kept once they are read. None is for ever."""

    history_days: float | None = None
    file_days: float | None = None


class Desktop(Protocol):
    async def notify(self, words: str) -> bool:
        """Whether it was shown."""


@dataclass(frozen=True)
class World:
    clock: Clock
    random: Random
    network: Network
    database: Database
    finder: Finder | None
    processes: Processes
    bells: Bells
    home: Home
    files: FileStore
    snapshots: Snapshots
    release: Release | None = None  # the code to hand to other machines
    desktop: Desktop | None = None
    retention_days: RetentionDays = RetentionDays()  # noqa: RUF009 (a tuple)
    preferences: Preferences = Preferences()  # noqa: RUF009
    hubs: Mapping[str, ClientDaemons] = field(default_factory=dict)  # by client
