"""The owner's grants: which mail may start a session, and the mailboxes of spawned children."""

from dataclasses import replace
from sqlite3 import Connection

from meshnode.clients.runs import runner
from meshnode.core import limits
from meshnode.core.grants import Grant, child_name
from meshnode.node.agents.session import Session
from meshnode.node.agents.sessions import Sessions
from meshnode.node.guests.gate import Gate
from meshnode.node.jobs import Jobs
from meshnode.node.mail.office import Changes, Office
from meshnode.node.signals import Event
from meshnode.store import inbox, mailboxes, runs
from meshnode.store.inbox import Message
from meshnode.store.runs import Child, Run
from meshnode.thin.errors import Refused


class Hosting:
    def __init__(self, office: Office, sessions: Sessions, gate: Gate) -> None:
        self.grants: dict[str, Grant] = {}
        self.children: dict[str, Child] = {}
        self.going: dict[bytes, Run] = {}  # by request
        self.changed = Event[()]()
        self._office = office
        self._sessions = sessions
        self._gate = gate
        self._unborn: dict[str, Child] = {}  # in a transaction that has yet to be committed
        self._retired: list[str] = []  # likewise
        office.changed.subscribe(self._on_changes)
        sessions.ended.subscribe(Jobs(office.tasks, self._remember).poke)
        self.changed.subscribe(sessions.changed.emit)

    async def load(self) -> None:
        """Before any session can read, since the requests of runs that have outlived the node are theirs."""

        def load(db: Connection) -> None:
            self.grants, self.children = runs.all_grants(db), runs.all_children(db)
            self.going = {run.id: run for run in runs.going(db)}
            inbox.lease(db, filter(None, (inbox.get(db, request) for request in self.going)))

        await self._office.database.run(load)

    def granted(self, mailbox: str) -> str | None:
        """The mailbox whose grant this one has."""
        name = mailbox if mailbox in self.grants or mailbox not in self.children else self.children[mailbox].parent
        return name if name in self.grants else None

    def mailboxes(self) -> list[str]:
        return [name for name in sorted({*self.grants, *self.children}) if self.granted(name)]

    def starter_of(self, mailbox: str) -> str | None:
        return self.children[mailbox].starter if mailbox in self.children else None

    def is_at_work(self, mailbox: str) -> bool:
        return any(run.mailbox == mailbox for run in self.going.values())

    def admits(self, mailbox: str, machine: bytes, agent: str) -> bool:
        """By membership and shares as they are now."""
        office, granted = self._office, self.granted(mailbox)
        if not granted or machine not in office.directory:
            return False
        grant = self.terms(granted, machine)
        role = "full" if machine == office.members.me else office.directory.role(machine)
        trusted = role == "full" or grant.trusts_limited or not runner(grant.client).unconfined(grant.access)
        if role in ("guest", "host"):
            return trusted and self._gate.is_granted(machine, mailbox) and not office.controls.guests_off
        return trusted and grant.names(machine, agent, is_full=role == "full")

    def terms(self, granted: str, asker: bytes) -> Grant:
        """A guest's run is read-only, unless its share says otherwise."""
        grant, share = self.grants[granted], self._office.mesh.contacts.share_of(asker)
        return grant.model_copy(update={"access": "read"}) if share and not share.same_access else grant

    async def grant(self, mailbox: str, grant: Grant) -> None:
        await self._sessions.mailboxes.make(mailbox)
        earlier = self.grants.get(mailbox)

        def store(db: Connection) -> None:
            mailboxes.put(db, mailbox, grant.folder, self._office.world.clock.wall())
            runs.put_grant(db, mailbox, grant)
            if not earlier or _what_it_knows(earlier) != _what_it_knows(grant):
                runs.forget_conversations(db, mailbox)

        await self._office.database.run(store)
        self._sessions.mailboxes.folders[mailbox] = self._sessions.mailboxes.folders[mailbox] or grant.folder
        self.grants[mailbox] = grant
        self._office.journal.note("grant", f"mail may start {mailbox}, with {grant.client} and {grant.access} access")
        self.changed.emit()

    async def revoke(self, mailbox: str) -> None:
        await self._office.database.run(runs.drop_grant, mailbox)
        self.grants.pop(mailbox, None)
        self._office.journal.note("grant", f"mail may no longer start {mailbox}")
        self.changed.emit()

    async def conversation_to_fork(self, grant: Grant) -> str | None:
        if not grant.fork:
            return None
        mailbox = self._sessions.mailboxes.current(grant.fork)
        if (session := self._sessions.at(mailbox)) and session.record.client == grant.client:
            return session.record.conversation
        return await self._office.database.run(runs.last_conversation, mailbox, grant.client)

    async def retire_children(self) -> None:
        self._forget(await self._office.database.run(self._retire))

    def _retire(self, db: Connection) -> list[str]:
        return runs.retire_children(db, self._office.world.clock.wall() - limits.CHILD_LIFETIME)

    def _forget(self, retired: list[str]) -> None:
        for name in retired:
            self.children.pop(name, None)
            self._sessions.mailboxes.folders.pop(name, None)
            self.changed.emit()

    def admit_request(self, db: Connection, message: Message) -> tuple[Message, str | None]:
        """The message as it is to be filed, and `starting` if it will start a session."""
        admitted = self.admits(message.mailbox, message.sender, message.from_agent)
        if message.labels.spawns:
            if not admitted:
                raise Refused("not_hosted")
            return replace(message, mailbox=self._add_child(db, message), reply_to=None, quiet=False), "starting"
        if not admitted or message.quiet or message.labels.ends_run or self._sessions.attached(message.mailbox):
            return message, None
        return message, "starting" if not message.reply_to or runs.follows_a_run(db, message) else None

    def _add_child(self, db: Connection, request: Message) -> str:
        name, parent = child_name(request.mailbox, request.id), self.granted(request.mailbox) or request.mailbox
        if mailboxes.exists(db, name):
            raise Refused("not_hosted")
        self._retired += self._retire(db)
        if sum(child.parent == parent for child in runs.all_children(db).values()) >= limits.CHILDREN:
            raise Refused("too_many_children")
        self._unborn[name] = Child(parent, request.address)
        mailboxes.put(db, name, self.grants[parent].folder, self._office.world.clock.wall())
        runs.add_child(db, name, self._unborn[name])
        return name

    def _on_changes(self, changes: Changes) -> None:
        if self._retired:
            retired, self._retired = self._retired, []
            self._forget(retired)
        for name in sorted(changes.mailboxes.intersection(self._unborn)):
            self.children[name] = child = self._unborn.pop(name)
            self._sessions.mailboxes.folders[name] = self._sessions.mailboxes.folders.get(child.parent)
            self.changed.emit()

    async def _remember(self, session: Session) -> None:
        record = session.record
        if record.conversation:
            await self._office.database.run(runs.note_conversation, record.mailbox, record.client, record.conversation)


def _what_it_knows(grant: Grant) -> object:
    """A conversation that was had under other terms may hold what these don't give."""
    return grant.client, grant.folder, grant.config_dir, grant.fork, grant.access
