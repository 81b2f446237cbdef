"""What the mesh is told of each agent here: who is at its mailbox, what it works on, and what it says of itself."""

from meshnode.core.addresses import HUMAN, agent_name
from meshnode.core.rosters import Presence, Profile
from meshnode.node.agents.agents import Agents
from meshnode.node.hosting import Hosting
from meshnode.node.mail.mail import Mail
from meshnode.node.projects import Project, project_at
from meshnode.store import mailboxes
from meshnode.store.mailboxes import Description
from meshnode.thin.errors import Refused


class Profiles:
    def __init__(self, mail: Mail, agents: Agents, hosting: Hosting) -> None:
        self._mail = mail
        self._world = mail.office.world
        self._agents = agents
        self._hosting = hosting
        agents.sessions.renamed.subscribe(self._on_renamed)
        self._descriptions: dict[str, Description] = {}
        self._projects: dict[str, tuple[object, Project]] = {}  # each with what it was looked up for

    async def load(self) -> None:
        self._descriptions = await self._world.database.run(mailboxes.descriptions)

    def presence(self, mailbox: str) -> Presence:
        presence = self._agents.presence(mailbox)
        if self._mail.office.controls.paused and mailbox != HUMAN:
            return presence.model_copy(update={"state": "paused"})
        if not presence.wakeable and self._mail.inbox.is_watched(mailbox):
            return presence.model_copy(update={"state": "listening"})
        if presence.state != "closed":
            return presence
        if self._hosting.is_at_work(mailbox):
            return presence.model_copy(update={"state": "working", "wakeable": True})
        if self._hosting.granted(mailbox) or (mailbox == HUMAN and self._mail.alerts.work):
            return presence.model_copy(update={"wakeable": True})
        return presence

    def everyone(self) -> list[Profile]:
        seen = [presence.agent for presence in self._agents.everyone()]
        return list(map(self._profile, dict.fromkeys([*self._hosting.grants, *seen][::-1])))[::-1]

    async def describe(self, mailbox: str, about: str) -> None:
        description = Description(about, self._world.clock.wall())
        await self._world.database.run(mailboxes.describe, mailbox, description)
        self._descriptions[mailbox] = description
        self._agents.sessions.changed.emit()

    async def rename(self, old: str, typed: str) -> str:
        new, inbox = agent_name(typed), self._mail.inbox
        if new == old:
            return new
        if old == HUMAN or old in self._hosting.grants or old in self._hosting.children:
            raise Refused("name_fixed", f"{old} keeps its name, since it is the owner, hosted or spawned.")
        if inbox.has_listener(old) or inbox.is_watched(old):
            raise Refused("name_in_use", f"A reader is waiting for mail as {old}. Try again when it has ended.")
        await self._agents.sessions.rename(old, new)
        return new

    def _on_renamed(self, old: str, new: str) -> None:
        if old in self._descriptions:
            self._descriptions[new] = self._descriptions.pop(old)

    def _profile(self, mailbox: str) -> Profile:
        session = self._agents.sessions.attached(mailbox)
        description = self._descriptions.get(mailbox, Description("", 0))
        folder = (session and session.record.folder) or self._agents.sessions.mailboxes.folders.get(mailbox)
        state_at = session.state_at if session else 0
        # A branch is looked up again when its session does something, so that an idle node reads no files.
        if self._projects.get(mailbox, [None])[0] != (folder, state_at):
            self._projects[mailbox] = (folder, state_at), project_at(folder)
        project = self._projects[mailbox][1]
        return Profile(
            **dict(self.presence(mailbox)),
            state_at=max(0, int(state_at)),
            hosted=bool(self._hosting.granted(mailbox)),
            project=project.name,
            branch=project.branch if session else None,
            about=description.about or None,
            about_at=max(0, int(description.written_at)),
        )
