"""What every control call has in common."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from meshnode.agents.sessions import Origin, Session
from meshnode.core.addresses import HUMAN, agent_name
from meshnode.core.controls import parse_attach_mode
from meshnode.core.wire import Word
from meshnode.node.calls.caller import Caller
from meshnode.node.calls.reports import Report
from meshnode.node.node import Node
from meshnode.node.settings import Settings
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home

Pid = Annotated[int, Field(gt=0, lt=2**31)]
HexPath = Annotated[str, Field(pattern=r"^([0-9a-f]{2})+$")]  # a path needn't be text
Conversation = Annotated[str, Field(max_length=200)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass
class Context:
    node: Node
    home: Home
    settings: Settings
    caller: Caller | None = None  # if the call has opened one, the server settles what it holds


class Call(BaseModel):
    # Unknown fields are skipped, since pipes and waiters outlive upgrades and downgrades.
    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)  # few are ever called

    @abstractmethod
    async def run(self, context: Context) -> Report: ...


class CallAs(Call):
    """A call by the agent that is named, or else the one in whose shell it runs, or else the owner."""

    pid: Pid
    agent: str | None = None
    shell_of: str | None = None  # the conversation, where a client names it in its commands' environment

    def session(self, context: Context) -> Session | None:
        """The one in whose shell this runs."""
        return context.node.sessions.around(self.pid, self.shell_of)

    def require_owner(self, context: Context, why: str) -> None:
        if self.session(context):
            raise Refused("owner_only", f"{why} Use a terminal of your own.")

    def is_owners(self, context: Context) -> bool:
        """Then it may see every mailbox."""
        return self.caller(context).mailbox == HUMAN and not self.session(context)

    def caller(self, context: Context) -> Caller:
        named = agent_name(self.agent) if self.agent else None
        session = self.session(context)
        named = named and context.node.mailboxes.current(named)
        if session and named in (None, session.mailbox, session.record.asked_for, session.inherited_name):
            if session.record.shared and session.record.conversation != self.shell_of:
                raise Refused(
                    "unknown_session",
                    f"This runs under {session.record.client}, but in no session that the node knows. "
                    "Use the meshnode tools, or give a name of its own with --as.",
                )
            context.caller = Caller(context.node, session.mailbox, session)
        else:
            if session:  # another name doesn't get a detached session out
                Caller(context.node, session.mailbox, session).require_mesh()
            context.caller = Caller(context.node, named or HUMAN)
        return context.caller


class StatedOrigin(BaseModel):
    pid: Pid
    client: Word
    folder: HexPath
    config_dir: HexPath | None = None
    conversation: Conversation | None = None
    agent: str | None = None
    attach: str | None = None

    def checked(self) -> Origin:
        return Origin(
            pid=self.pid,
            client=self.client,
            folder=bytes.fromhex(self.folder),
            config_dir=bytes.fromhex(self.config_dir) if self.config_dir else None,
            conversation=self.conversation,
            asked_for=agent_name(self.agent) if self.agent else None,
            choice=str(parse_attach_mode(self.attach)) if self.attach and self.attach.strip() else None,
        )
