"""One running agent.

A session is a process, so it survives /clear. Where a client keeps several in one process, it is a conversation there.

The live sessions: gives each a mailbox, finds the one that is calling, and notices when one has ended.
"""

import logging
import os
from dataclasses import dataclass, replace
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from meshnode.agents.mailboxes import Mailboxes, name_for_request, name_in_folder, refuse_reserved
from meshnode.core import limits
from meshnode.core.addresses import name_for_folder
from meshnode.core.controls import AttachMode
from meshnode.core.daemons import Holder
from meshnode.runtime.jobs import Job
from meshnode.runtime.owner import Controls
from meshnode.runtime.world import Process, World
from meshnode.store import mailboxes, totals
from meshnode.store.mailboxes import SessionRecord
from meshnode.thin.errors import Refused

if TYPE_CHECKING:
    from meshnode.node.dispatch import Dispatcher

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a hook or a pipe knows of its session."""

    pid: int
    client: str
    folder: bytes
    config_dir: bytes | None = None
    conversation: str | None = None
    asked_for: str | None = None
    shared: bool = False  # its process holds several sessions
    inherited_name: str | None = None
    choice: str | None = None  # the attach mode that its environment asks for
    follows: str | None = None  # the conversation that it has replaced in its window


@dataclass(eq=False)
class Session:
    record: SessionRecord
    state: str = "open"  # `idle` or `working`, once a hook has said
    state_at: float = 0  # by the wall clock, which the client shares
    tracked_by_daemon: bool = False  # its hub says what it is doing, more exactly than hooks can
    inherited_name: str | None = None  # the MESHNODE_AGENT that its commands have, whether or not it is its own

    @property
    def mailbox(self) -> str:
        return self.record.mailbox

    @property
    def folder(self) -> bytes:
        """Where it works, with links resolved. While that is unknown, a path that has nothing inside it."""
        return self.record.folder or os.fsencode(os.devnull)

    @property
    def account(self) -> str | None:
        """Return the account's name, which is its config folder's: `agent-work` for `~/.agent-work`."""
        config_dir = self.record.config_dir
        return name_for_folder(os.fsdecode(os.path.basename(config_dir))) if config_dir else None

    @property
    def process(self) -> Process:
        return Process(self.record.pid, self.record.started)


class Sessions:
    """The live sessions. Gives each a mailbox, finds the one that is calling, and notices when one has ended."""

    def __init__(
        self, world: World, tasks: TaskGroup, dispatcher: "Dispatcher", controls: Controls, mailboxes: Mailboxes
    ) -> None:
        self._world = world
        self._dispatcher = dispatcher
        self._controls = controls
        self._mailboxes = mailboxes
        self._live: dict[str, Session] = {}  # by mailbox
        self._next_ending = anyio.Event()
        self._assigning = anyio.Lock()
        self._listing = Job(tasks, self._list_the_attached)
        self._sweeping = Job(tasks, self._sweep_while_any)

    async def load(self) -> None:
        for record in await self._world.database.run(mailboxes.session_records):
            self._add(Session(record))
        await self.sweep()
        self._dispatcher.attach_modes_changed()

    def at(self, mailbox: str) -> Session | None:
        return self._live.get(mailbox)

    def everyone(self) -> list[Session]:
        return [session for _, session in sorted(self._live.items())]

    def attach_mode(self, session: Session) -> AttachMode:
        return self._controls.attach_mode(session.record.choice, session.record.folder)

    def attached(self, mailbox: str) -> Session | None:
        session = self._live.get(mailbox)
        return session if session and self.attach_mode(session).reach != "off" else None

    def is_seen(self, mailbox: str) -> bool:
        """By other agents."""
        return bool(self.attached(mailbox)) if mailbox in self._live else mailbox not in self._mailboxes.unlisted

    def of(self, process: Process | None, conversation: str | None = None) -> Session | None:
        there = (session for session in self._live.values() if session.process == process)
        return next(
            (each for each in there if not each.record.shared or each.record.conversation == conversation), None
        )

    def held_by(self, pid: int) -> list[Session]:
        return [session for session in self._live.values() if session.record.shared and session.record.pid == pid]

    def held_for(self, pid: int, conversation: str | None) -> Session | None:
        return next((session for session in self.held_by(pid) if session.record.conversation == conversation), None)

    def around(self, pid: int, conversation: str | None = None) -> Session | None:
        """The session in whose shell a command runs. `conversation` is what the command's environment says of that.

        Of several sessions in one process, any is given if it says nothing: the command is still not a person's.
        """
        for process in self._world.processes.lineage(pid) if self._live else []:
            if session := self.of(process, conversation) or next(iter(self.held_by(process.pid)), None):
                return session
        # A client's sandbox numbers processes its own way.
        shared = (session for session in self._live.values() if session.record.shared)
        return next((session for session in shared if session.record.conversation == conversation), None)

    async def next_ending(self) -> None:
        await self._next_ending.wait()

    async def open(self, origin: Origin) -> Session:
        """The session of that process, which gets a mailbox if it has none."""
        origin, process = self._completed(origin), self._world.processes.find(origin.pid)
        if process is None:
            raise Refused("session_ended", "The node can't see the session's process.")
        if not (session := self.of(process, origin.conversation)):
            async with self._assigning:
                await self.sweep()
                session = self.of(process, origin.conversation) or await self._assign_mailbox(origin, process)
        session.inherited_name = origin.inherited_name
        if session.record.folder is None:
            await self._change(session, folder=origin.folder)
        return session

    async def report(self, origin: Origin, state: str | None) -> Session:
        """Take in a hook's report of its session's conversation and state."""
        session = await self.open(origin)
        await self.rebind(session, origin.conversation)
        if not session.tracked_by_daemon:
            self.set_state(session, state or session.state)
        return session

    def holder(self, client: str, pid: int, config_dir: bytes | None) -> Holder:
        """Return what is known of a client's process, if that client can keep several sessions in one."""
        daemons = self._world.hubs.get(client)
        return daemons.holder(pid, config_dir) if daemons else Holder()

    def _completed(self, origin: Origin) -> Origin:
        if origin.client not in self._world.hubs:
            return origin
        holder = self.holder(origin.client, origin.pid, origin.config_dir)
        asked_for = holder.agent if holder.names_sessions else None
        return replace(origin, shared=True, asked_for=asked_for, inherited_name=holder.agent)

    async def rename(self, old: str, new: str) -> None:
        async with self._assigning:
            await self._mailboxes.rename(old, new)
            if session := self._live.pop(old, None):
                session.record = replace(session.record, mailbox=new)
                self._live[new] = session
            self._dispatcher.mailbox_renamed(old, new)

    async def rebind(self, session: Session, conversation: str | None) -> None:
        """It keeps its choice, unless it has resumed a conversation that has one."""
        if conversation and conversation != session.record.conversation:
            choice = await self._world.database.run(mailboxes.choice_of, conversation)
            await self._change(session, conversation=conversation, choice=choice or session.record.choice)

    async def choose(self, session: Session, choice: str) -> None:
        await self._change(session, choice=choice)

    async def set_mode(self, session: Session, mode: str | None) -> None:
        if mode and mode != session.record.mode:
            await self._change(session, mode=mode)

    async def _change(self, session: Session, **fields: Any) -> None:
        session.record = replace(session.record, **fields)
        self._dispatcher.attach_modes_changed()
        if self._live.get(session.mailbox) is session:
            await self._world.database.run(mailboxes.put_session, session.record)

    def list_attached_soon(self) -> None:
        """Show the mailbox of each attached session in `peers`, if it was hidden while the session was detached."""
        if self._mailboxes.unlisted:
            self._listing.poke()

    async def _list_the_attached(self) -> None:
        for name in filter(self.attached, sorted(self._mailboxes.unlisted)):
            await self._mailboxes.list(name)

    def set_state(self, session: Session, state: str) -> None:
        session.state, session.state_at = state, self._world.clock.wall()
        self._dispatcher.agents_changed()

    async def sweep(self) -> None:
        for session in [s for s in self._live.values() if self._world.processes.find(s.record.pid) != s.process]:
            await self.end(session)
        for session in filter(self._was_interrupted, self._live.values()):
            self.set_state(session, "idle")

    async def end(self, session: Session) -> None:
        if self._live.get(session.mailbox) is session:
            del self._live[session.mailbox]
            log.info("the session of %s has ended", session.mailbox)
            self._next_ending.set()
            self._next_ending = anyio.Event()
            self._dispatcher.session_ended(session)
            await self._world.database.run(mailboxes.end_session, session.record)

    def _was_interrupted(self, session: Session) -> bool:
        """Esc ends a turn without a hook."""
        if session.state == "idle" or session.record.shared or not session.record.config_dir:
            return False
        return (self._world.bells.idle_since(session.record.pid, session.record.config_dir) or 0) > session.state_at

    async def _assign_mailbox(self, origin: Origin, process: Process) -> Session:
        refuse_reserved(origin.asked_for)
        taken, now = set(self._live), self._world.clock.wall()

        def choose(db: Connection) -> tuple[SessionRecord, dict[str, bytes | None], set[str]]:
            name = _free_name(db, origin, taken)
            choice = (
                origin.choice or mailboxes.choice_of(db, origin.conversation) or mailboxes.choice_of(db, origin.follows)
            )
            is_attached = self._controls.attach_mode(choice, origin.folder).reach != "off"
            if is_attached or not mailboxes.exists(db, name):
                mailboxes.set_listed(db, name, is_attached)
            record = SessionRecord(
                name,
                *process,
                origin.client,
                origin.conversation,
                origin.asked_for,
                origin.config_dir,
                origin.folder,
                origin.shared,
                choice,
            )
            mailboxes.put(db, name, origin.folder, now)
            mailboxes.put_session(db, record)
            return record, mailboxes.folders(db), mailboxes.unlisted(db)

        record, self._mailboxes.folders, self._mailboxes.unlisted = await self._world.database.run(choose)
        log.info("a %s session has taken %s", record.client, record.mailbox)
        return self._add(Session(record))

    def _add(self, session: Session) -> Session:
        self._live[session.mailbox] = session
        self._sweeping.poke()
        self._dispatcher.session_opened(session)
        return session

    async def _sweep_while_any(self) -> None:
        while self._live:
            await anyio.sleep(limits.SESSION_SWEEP)
            await self.sweep()


def _free_name(db: Connection, origin: Origin, taken: set[str]) -> str:
    """A former name stands for its mailbox."""
    former, folders = mailboxes.former_names(db), mailboxes.folders(db)
    folders |= {name: folders.get(mailbox) for name, mailbox in former.items()}
    taken = taken | {name for name, mailbox in former.items() if mailbox in taken}
    if origin.asked_for:
        name = name_for_request(origin.asked_for, taken)
    else:
        last_held = mailboxes.last_held_by(db, origin.conversation) or mailboxes.last_held_by(db, origin.follows)
        name = name_in_folder(
            origin.folder, folders, taken, last_held, lambda each: totals.of(db, "unread", former.get(each, each)) > 0
        )
    return former.get(name, name)
