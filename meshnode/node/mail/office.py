"""What the parts of the mail share: the mesh, the store, the odometer, and the events between them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from sqlite3 import Connection
from typing import Protocol, TypeVar

from anyio.abc import TaskGroup

from meshnode.core.envelopes import Letter, Parcel
from meshnode.core.pacing import Chains, Turns
from meshnode.core.rosters import Presence
from meshnode.node.mesh.mesh import Mesh
from meshnode.node.signals import Event, Signals
from meshnode.node.world import World
from meshnode.store.inbox import Message
from meshnode.store.outbound import QueuedEnvelope

T = TypeVar("T")


@dataclass
class Changes:
    """What a transaction has touched, to be announced once it is committed."""

    mailboxes: set[str] = field(default_factory=set)
    recipients: set[bytes] = field(default_factory=set)  # with new envelopes in our custody
    relays: set[bytes] = field(default_factory=set)  # with copies to take or to drop
    senders: set[bytes] = field(default_factory=set)  # with verdicts to hear
    addressees: set[bytes] = field(default_factory=set)  # of slips that we carry
    cancelled: set[bytes] = field(default_factory=set)  # messages whose senders want them back
    for_owner: set[str] = field(default_factory=set)  # who has written to `human`
    with_attachments: bool = False  # some of the new envelopes have cargo
    deadline: float = math.inf  # the earliest of those new envelopes, if it is short of a whole lifetime


class Gate(Protocol):
    """What may pass between this machine and one outside the mesh."""

    def takes_more(self, sender: bytes) -> bool: ...

    def has_room(self, db: Connection, size: int) -> bool: ...

    def refusal(
        self, db: Connection, sender: bytes, letter: Letter | None, mailbox: str | None, size: int
    ) -> str | None: ...

    def needs_approval(self, mailbox: str, recipient: bytes, *, by_person: bool) -> bool: ...


class Office:
    def __init__(self, world: World, mesh: Mesh, tasks: TaskGroup, uptime: float) -> None:
        self.world = world
        self.database = world.database
        self.mesh = mesh
        self.members = mesh.members
        self.directory = mesh.directory
        self.controls = mesh.controls
        self.journal = mesh.journal
        self.tasks = tasks
        self.turns = Turns()
        self.chains = Chains()
        self.changed = Event[Changes]()
        self.sending = Signals[bytes]()  # by id: calls to `send` that will report the news themselves
        self.stalled: set[bytes] = set()  # machines that have a route but give no receipt
        self.takes_no_files: set[bytes] = set()  # machines that need an upgrade for it
        self.progress: dict[tuple[bytes, bytes], float] = {}  # the share of a message's cargo that a machine has
        self._uptime_offset = uptime - world.clock.elapsed()

        # What the mail asks of the parts above it. `node.running` supplies them before any mail moves.
        self.gate: Gate
        self.presence: Callable[[str], Presence]
        # May give a message another mailbox, or refuse it. Also says whether it will start a session.
        self.admit_request: Callable[[Connection, Message], tuple[Message, str | None]]

    async def commit(self, change: Callable[[Connection, Changes], T]) -> T:
        """Runs one transaction, and then announces what it has touched. That is what sets the next part going."""
        changes = Changes()
        result = await self.database.run(change, changes)
        self.changed.emit(changes)
        return result

    def uptime(self) -> float:
        """The seconds that this node has run, in all its starts, sleep included. Lifetimes are counted on it."""
        return self._uptime_offset + self.world.clock.elapsed()

    def parcels(self, copies: Iterable[QueuedEnvelope]) -> list[Parcel]:
        return [copy.parcel(self.world.clock.wall(), self.uptime()) for copy in copies]

    def is_online(self, machine: bytes) -> bool:
        return self.mesh.routes.exists(machine) and machine not in self.stalled

    def share_sent(self, message_id: bytes) -> float | None:
        """Of its cargo, while that is on its way to some machine."""
        return max((share for (each, _), share in self.progress.items() if each == message_id), default=None)

    def needs_relays(self, machine: bytes) -> bool:
        if machine == self.members.me or machine not in self.members:
            return False
        return not self.is_online(machine)
