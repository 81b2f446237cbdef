"""Builds the profile of each agent here, which `peers` shows on every machine of the mesh."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from meshnode.agents.grants import Grants
from meshnode.agents.mailboxes import Mailboxes, Readers
from meshnode.agents.policy import Policy
from meshnode.agents.sessions import Sessions
from meshnode.core import limits
from meshnode.core.addresses import HUMAN, agent_name, name_for_folder
from meshnode.core.rosters import Profile
from meshnode.errors import Refused
from meshnode.runtime.world import World
from meshnode.store import mailboxes
from meshnode.store.mailboxes import Description

if TYPE_CHECKING:
    from meshnode.node.dispatch import Dispatcher

_LINE_BYTES = 4096  # the most that is read of one of git's files


@dataclass(eq=False, repr=False)
class Profiles:
    """Builds what the mesh is told of each agent here: its presence, its project, and what it says of itself."""

    _world: World
    _dispatcher: "Dispatcher"
    _mailboxes: Mailboxes
    _readers: Readers
    _sessions: Sessions
    _grants: Grants
    _policy: Policy

    def __post_init__(self) -> None:
        self._descriptions: dict[str, Description] = {}
        self._projects: dict[str, tuple[object, _Project]] = {}  # by mailbox, with the key of the look-up

    async def load(self) -> None:
        self._descriptions = await self._world.database.run(mailboxes.descriptions)

    def everyone(self) -> list[Profile]:
        """Return the profile of each agent that peers may see. Those with a session come last.

        A roster that is too long is cut from the front, so they are the last to be left out.
        """
        seen = filter(self._sessions.is_seen, self._mailboxes.folders)
        in_order = sorted(seen, key=lambda name: bool(self._sessions.at(name)))
        hosted_only = [name for name in self._grants.by_mailbox if name not in in_order]
        return [self._profile(name) for name in (*hosted_only, *in_order)]

    async def describe(self, mailbox: str, about: str) -> None:
        """Store what an agent says that it is working on."""
        description = Description(about, self._world.clock.wall())
        await self._world.database.run(mailboxes.describe, mailbox, description)
        self._descriptions[mailbox] = description
        self._dispatcher.agents_changed()

    async def rename(self, old: str, typed: str) -> str:
        """Give an agent the name that it has typed, and return that name as it is stored."""
        new = agent_name(typed)
        if new == old:
            return new
        if old == HUMAN or old in self._grants.by_mailbox or old in self._grants.children:
            raise Refused("name_fixed", f"{old} keeps its name, since it is the owner, hosted or spawned.")
        if self._readers.has_listener(old) or self._readers.is_watched(old):
            raise Refused("name_in_use", f"A reader is waiting for mail as {old}. Try again when it has ended.")
        await self._sessions.rename(old, new)
        return new

    def move_description(self, old: str, new: str) -> None:
        """Keep an agent's description when its mailbox is renamed."""
        if old in self._descriptions:
            self._descriptions[new] = self._descriptions.pop(old)

    def _profile(self, mailbox: str) -> Profile:
        session = self._sessions.attached(mailbox)
        description = self._descriptions.get(mailbox, Description("", 0))
        folder = (session and session.record.folder) or self._mailboxes.folders.get(mailbox)
        state_at = session.state_at if session else 0
        # A branch is looked up again when its session does something, so that an idle node reads no files.
        if self._projects.get(mailbox, [None])[0] != (folder, state_at):
            self._projects[mailbox] = (folder, state_at), _project_at(folder)
        project = self._projects[mailbox][1]
        return Profile(
            **dict(self._policy.presence(mailbox)),
            state_at=max(0, int(state_at)),
            hosted=bool(self._grants.granted(mailbox)),
            project=project.name,
            branch=project.branch if session else None,
            about=description.about or None,
            about_at=max(0, int(description.written_at)),
        )


class _Project(NamedTuple):
    """The repository or folder that an agent works in."""

    name: str | None = None
    branch: str | None = None


def _project_at(folder: bytes | None) -> _Project:
    """Find the project and branch of a folder from git's own files, without running git.

    A worktree belongs to the project of its repository. A folder outside any repository is a project itself.
    """
    if not folder:
        return _Project()
    path = Path(os.fsdecode(folder))
    # A repository of dotfiles at the home folder is not the project of all that is below it.
    for top in (each for each in (path, *path.parents) if each == path or each != Path.home()):
        with suppress(OSError, ValueError):
            git = top / ".git"
            if git.is_file():
                git = top / _first_line(git).removeprefix("gitdir: ")
            head = _first_line(git / "HEAD")
            common = (git / _first_line(git / "commondir")).resolve() if (git / "commondir").is_file() else top / ".git"
            name = common.parent.name if common.name.startswith(".") else common.name.removesuffix(".git")
            branch = head.removeprefix("ref: refs/heads/") if head.startswith("ref: ") else head[:12]
            return _Project(name_for_folder(name), branch[: limits.BRANCH_CHARACTERS] or None)
    return _Project(name_for_folder(path.name))


def _first_line(path: Path) -> str:
    with path.open("rb") as file:
        return file.readline(_LINE_BYTES).decode(errors="replace").strip()
