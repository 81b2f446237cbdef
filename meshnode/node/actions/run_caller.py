"""The caller of a run that mail has started. Its mailbox has other askers' mail too, and it sees only its own."""

from meshnode.core.addresses import Correspondent
from meshnode.core.controls import DEFAULT_INSTRUCTION
from meshnode.node.actions import reports
from meshnode.node.actions.caller import Caller
from meshnode.node.actions.reports import Report
from meshnode.node.node import Node
from meshnode.store import inbox, runs
from meshnode.store.inbox import Message
from meshnode.thin.errors import Refused


class RunCaller(Caller):
    def __init__(self, node: Node, request: Message, folder: bytes) -> None:
        super().__init__(node, request.mailbox)
        self.folder = folder
        self.only_thread = request
        self._request = request

    @classmethod
    async def open(cls, node: Node, request_id: str | None) -> "RunCaller":
        run = next((run for run in node.grants.running.values() if run.id.hex() == request_id), None)
        request = await node.world.database.run(inbox.get, run.id) if run else None
        if not (run and request and run.granted in node.grants.by_mailbox):
            raise Refused("session_ended", "This run has ended.")
        return cls(node, request, node.grants.by_mailbox[run.granted].folder)

    @property
    def can_be_woken(self) -> bool:
        return False

    async def read(self, characters: int, wait: float) -> Report:
        """The request counts as read when the run ends, so that its sender can still cancel it."""
        self.require_may_read()
        is_new = await self.node.world.database.run(runs.note_shown, self._request.id)
        instruction = self._instruction(self._request)
        if instruction == DEFAULT_INSTRUCTION:  # a run has nobody to ask, and its grant says what it may change
            instruction = None
        messages = [{**reports.of_message(self.node, self._request), "instruction": instruction}] if is_new else []
        return {"address": self.address, "messages": messages, "more": 0, "held": 0}

    def peers(self) -> Report:
        if self._request.principal == "guest":
            return {"you": self.address, "machines": [], "agents": []}
        return super().peers()

    def require_mesh(self) -> None:
        if self._request.principal == "guest":
            raise Refused("not_for_guests", "A session that was started for a guest can only answer that guest.")

    async def _recipients(self, to: str | None, question: Message | None) -> list[Correspondent]:
        """Even a refusal of another address must not say whether it exists."""
        request = self._request
        if question and question.id != request.id and question.address != request.address:
            self.require_mesh()
        if to == request.address or (not to and question and question.id == request.id):
            return [(request.sender, request.from_agent)]
        self.require_mesh()
        return await super()._recipients(to, question)

    def require_own_mailbox(self) -> None:
        raise Refused("not_for_runs", "A session that mail has started can't do that.")

    def _conversation(self, recipient: Correspondent) -> str | None:
        return runs.TO_ASKER if self._is_asker(recipient) else None

    def _hops_to(self, recipient: Correspondent) -> int:
        return 0 if self._is_asker(recipient) else self._request.labels.hops + 1

    def _is_asker(self, recipient: Correspondent) -> bool:
        return recipient == (self._request.sender, self._request.from_agent)
