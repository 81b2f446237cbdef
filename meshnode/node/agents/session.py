"""One running agent.

A session is a process, so it survives /clear. Where a client keeps several in one process, it is a conversation there.
"""

import os
from dataclasses import dataclass

from meshnode.core.addresses import name_for_folder
from meshnode.node.world import Process
from meshnode.store.mailboxes import SessionRecord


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
    choice: str | None = None  # the attachment that its environment asks for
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
        """`claude-work`, for a client whose config folder is `~/.claude-work`."""
        config_dir = self.record.config_dir
        return name_for_folder(os.fsdecode(os.path.basename(config_dir))) if config_dir else None

    @property
    def process(self) -> Process:
        return Process(self.record.pid, self.record.started)
