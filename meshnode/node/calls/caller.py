"""Sends and reads mail for one mailbox. The control calls and the MCP tools both do so through a `Caller`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import anyio

from meshnode import results
from meshnode.agents.sessions import Session
from meshnode.core import limits
from meshnode.core.addresses import HUMAN, Correspondent
from meshnode.core.controls import DEFAULT_INSTRUCTION
from meshnode.core.envelopes import PLAIN, Labels
from meshnode.core.identity import digest
from meshnode.core.receipts import FINAL_STATES
from meshnode.core.texts import one_line
from meshnode.errors import Refused
from meshnode.mail.inbox import Lease
from meshnode.mail.outbox import Draft
from meshnode.node.calls import reports
from meshnode.node.calls.addressing import find_id, find_recipients, names_a_group
from meshnode.node.node import Node
from meshnode.store import inbox, runs
from meshnode.store.inbox import Message


class Caller:
    """Acts for one mailbox, for the length of one call.

    Mail that it reads is only leased. Whoever made the `Caller` must call `settle`, to say whether that mail reached
    its reader.
    """

    def __init__(self, node: Node, mailbox: str, session: Session | None = None) -> None:
        self.leased: list[Message] = []  # taken from the inbox, but not yet known to have been shown
        self.mailbox = node.mailboxes.current(mailbox)
        self.node = node
        self._clock = node.world.clock
        self._database = node.world.database
        self.session = session
        self.folder = session.folder if session else None  # a model may send only files from within this
        self.only_thread: Message | None = None  # if set, it may look back only at this message's thread

    @property
    def address(self) -> str:
        return f"{self.mailbox}@{self.node.members.own_name}"

    @property
    def can_be_woken(self) -> bool:
        return self.node.policy.session_presence(self.mailbox).wakeable

    # Sending

    async def send(
        self,
        *,
        to: str | None,
        text: str,
        reply_to: str | None,
        stamp: bytes,
        wait: float,
        labels: Labels = PLAIN,
        files: Sequence[Path] = (),
    ) -> results.SendResult | results.GroupResult:
        """Send a message to each recipient that `to` names, or else to the sender of `reply_to`.

        Wait up to `wait` seconds for the replies. Repeating a send with the same `stamp` makes no second message.
        """
        self._require_attached()
        question = await self._question(reply_to) if reply_to else None
        recipients = await self._recipients(to, question)
        await self.node.as_guest.try_now({machine for machine, _ in recipients})
        await self.open_mailbox()
        if wait and self._is_blocked_by_a_wait:
            labels = labels.model_copy(update={"waits": math.ceil(wait)})
        drafts = [
            Draft(
                stamp=stamp,
                from_agent=self.mailbox,
                conversation=self._conversation((machine, agent)),
                recipient=machine,
                to_agent=agent,
                text=text,
                reply_to=question.id if question else None,
                labels=self._with_hops(labels, (machine, agent), question),
                files=files,
                is_awaited=wait > 0,
            )
            for machine, agent in recipients
        ]
        if not names_a_group(to):
            return await self._send_one(drafts[0], wait)
        return await self._send_each(drafts, wait)

    async def _send_one(self, draft: Draft, wait: float) -> results.SendResult:
        """Hand one draft to the outbox, and wait for its reply if asked to."""
        node, deadline = self.node, anyio.current_time() + wait
        if not draft.reply_to:  # a question, so its recipient's next mail counts as the answer
            node.turns.wrote(self.mailbox, draft.recipient, draft.to_agent)
        message = await node.outbox.send(draft)
        lease = Lease(self.mailbox, [], more=0, held=0)
        waits = wait > 0 and (message.state == "read" or message.state not in FINAL_STATES)
        if waits:
            rest = deadline - anyio.current_time() if draft.files else wait
            lease = await node.inbox.read_reply(
                self.mailbox, message.id, rest, self.may_read, yields=self._is_blocked_by_a_wait
            )
        answers = self.keep(lease)
        if waits:
            message = await node.outbox.get(message.id)
        return {
            **reports.of_sent(node, message, just_answered=not waits),
            # A notice can end the wait too. It is left out, since `state` says the same.
            "reply": next((answer for answer in answers if not answer["notice"]), None),
            "reply_held": lease.held > 0,
            "waiting_for_you": lease.blocked_asker,
            "sender_wakeable": self.can_be_woken,
        }

    async def _send_each(self, drafts: list[Draft], wait: float) -> results.GroupResult:
        """Send the drafts side by side, each as a message with its own id. A refusal stops only its own draft."""
        outcomes: dict[int, results.SendResult | Refused] = {}

        async def send(place: int, draft: Draft) -> None:
            stamp = digest("copy", draft.stamp + draft.recipient + draft.to_agent.encode(), len(draft.stamp))
            try:
                outcomes[place] = await self._send_one(replace(draft, stamp=stamp), wait)
            except Refused as refusal:
                outcomes[place] = refusal

        async with anyio.create_task_group() as tasks:
            for place, draft in enumerate(drafts):
                tasks.start_soon(send, place, draft)
        return reports.of_group(self.node, [(draft, outcomes[place]) for place, draft in enumerate(drafts)])

    async def _question(self, typed_id: str) -> Message:
        """Return the received message that is being answered."""
        question = await self._database.run(inbox.get, await find_id(self._database, typed_id, "inbox"))
        if question is None or question.is_notice:
            raise Refused("no_such_message", "That id is of a notice from the node, which takes no reply.")
        return question

    async def _recipients(self, to: str | None, question: Message | None) -> list[Correspondent]:
        return await find_recipients(self.node, to, question, sender=self.mailbox)

    def _conversation(self, recipient: Correspondent) -> str | None:
        """Return the conversation that is stored with a sent message, to say which session wrote it."""
        return self.session.record.conversation if self.session else None

    def _with_hops(self, labels: Labels, recipient: Correspondent, question: Message | None) -> Labels:
        """Label a message with how often it has been passed along, and refuse it past the limit. A reply has none."""
        is_reply = question and (question.sender, question.from_agent) == recipient
        hops = 0 if is_reply else self._hops_to(recipient)
        if hops > limits.HOPS:
            raise Refused(
                "chain_limit",
                f"Nothing was sent. The mail that you have read would be passed along more than {limits.HOPS} times "
                "with no person prompting in between. Answer its sender, or ask your user.",
            )
        return labels.model_copy(update={"hops": hops}) if hops else labels

    def _hops_to(self, recipient: Correspondent) -> int:
        """Return the hops that a new message to this recipient would have.

        A person's prompt resets the count. Where no hook reports prompts, mail that was read long ago stops counting
        instead.
        """
        if self.mailbox == HUMAN:
            return 0
        hears_of_prompts = self.session and self.session.record.client != "mcp"
        since = -math.inf if hears_of_prompts else self._clock.elapsed() - limits.CHAIN_MEMORY
        return self.node.chains.hops_to(self.mailbox, recipient, since)

    @property
    def _is_blocked_by_a_wait(self) -> bool:
        """Whether nobody reads the mailbox while this call waits. A script may read it from another process."""
        return self.session is not None

    # Reading

    async def read(self, characters: int, wait: float) -> results.Inbox:
        """Return a page of unread mail of about `characters`, after waiting up to `wait` seconds for some."""
        self.require_may_read()
        await self.open_mailbox()
        lease = await self.node.inbox.read(self.mailbox, characters, wait, self.may_read, self._instruction_for)
        return {"address": self.address, "messages": self.keep(lease), "more": lease.more, "held": lease.held}

    def keep(self, lease: Lease) -> list[results.Message]:
        """Hold a lease's messages until `settle`, and return them as the reader is to see them."""
        self.leased += lease.messages
        chains, now = self.node.chains, self._clock.elapsed()
        for message in lease.messages:
            if not (message.is_notice or message.reply_to):
                chains.read(self.mailbox, (message.sender, message.from_agent), message.labels.hops, now)
        return [
            {**reports.of_message(self.node, each), "instruction": self._instruction(each)} for each in lease.messages
        ]

    def count_turns(self) -> None:
        """Count a turn for each sender whose answer this call has read.

        A tool that waits for mail calls this, since the answer keeps two agents' exchange going just as a wake would.
        """
        turns = self.node.turns
        answers = {
            (m.sender, m.from_agent)
            for m in self.leased
            if not m.is_notice and (m.reply_to or turns.awaits_answer(self.mailbox, m.sender, m.from_agent))
        }
        for machine, agent in answers:
            turns.count(self.mailbox, machine, agent, self._clock.elapsed())

    async def settle(self, *, shown: bool) -> None:
        """Mark the leased mail as read if it was shown, or else make it unread again."""
        leased, self.leased = self.leased, []
        await (self.node.inbox.consume if shown else self.node.inbox.release)(leased)

    def _instruction(self, message: Message) -> str | None:
        return None if message.is_notice else self._instruction_for(message.sender, message.from_agent)

    def _instruction_for(self, machine: bytes, agent: str) -> str | None:
        """Return the owner's standing instruction for mail from a sender. The owner's own mailbox has none."""
        if self.mailbox == HUMAN:
            return None
        share = self.node.contacts.share_of(machine)
        return self.node.controls.instruction(machine, agent, share.instruction if share else "")

    # The mailbox, and its peers

    async def open_mailbox(self) -> None:
        """Create the mailbox, or show it in `peers` again if it was retired. A detached session stays hidden."""
        if not self._is_detached:
            await self.node.mailboxes.make(self.mailbox)

    async def describe(self, name: str | None, about: str | None) -> None:
        """Rename the mailbox, and set the line that peers see about it. None leaves either as it is."""
        about = about and one_line(about, limits.ABOUT_CHARACTERS, "That line")
        if name is not None or about is not None:
            self.require_own_mailbox()
            await self.open_mailbox()
        if name is not None:
            self.mailbox = await self.node.profiles.rename(self.mailbox, name)
        if about is not None:
            await self.node.profiles.describe(self.mailbox, about)

    def peers(self) -> results.Peers:
        """Return the machines and agents that the node knows of now, without asking any other machine."""
        self.require_mesh()
        return {"you": self.address, **reports.of_peers(self.node)}

    # Permissions

    def may_read(self) -> bool:
        """Return whether mail may be read now: not by a detached session, nor by an agent during a pause."""
        return not (self._is_detached or (self.node.controls.paused and self.mailbox != HUMAN))

    def require_may_read(self) -> None:
        self._require_attached()
        if self.mailbox != HUMAN:
            self.node.controls.require_unpaused()

    async def clear_to_look_back(self) -> None:
        """Check that the caller may read, and apply the holds to its unread mail, which the history shows too."""
        self.require_may_read()
        await self.node.holds.screen_now(self.mailbox)

    def require_mesh(self) -> None:
        """Refuse a caller that may not see or reach the rest of the mesh."""
        self._require_attached()

    def require_own_mailbox(self) -> None:
        """Refuse a caller that may not make a lasting change for the mailbox, such as a rename or a claim."""
        self._require_attached()

    def _require_attached(self) -> None:
        if self._is_detached:
            raise Refused("detached", "This session is detached from meshnode. Only its user can attach it.")

    @property
    def _is_detached(self) -> bool:
        return bool(self.session and self.node.sessions.attach_mode(self.session).reach == "off")


class RunCaller(Caller):
    """Acts for a run that mail has started.

    The run's mailbox also holds other senders' mail, so it reads only the request that started it. A run for a guest
    can write only to that guest.
    """

    def __init__(self, node: Node, request: Message, folder: bytes) -> None:
        super().__init__(node, request.mailbox)
        self.folder = folder
        self.only_thread = request
        self._request = request

    @classmethod
    async def open(cls, node: Node, request_id: str | None) -> "RunCaller":
        """Return the caller for the run that this request has started. Refuse if the run has ended."""
        run = next((run for run in node.grants.running.values() if run.id.hex() == request_id), None)
        request = await node.world.database.run(inbox.get, run.id) if run else None
        if not (run and request and run.granted in node.grants.by_mailbox):
            raise Refused("session_ended", "This run has ended.")
        return cls(node, request, node.grants.by_mailbox[run.granted].folder)

    @property
    def can_be_woken(self) -> bool:
        return False

    async def read(self, characters: int, wait: float) -> results.Inbox:
        """Return the run's request the first time, and nothing after that.

        The request counts as read only when the run ends, so that its sender can still cancel it.
        """
        self.require_may_read()
        is_new = await self._database.run(runs.note_shown, self._request.id)
        instruction = self._instruction(self._request)
        if instruction == DEFAULT_INSTRUCTION:  # it says to ask the user, but a run has none, only its grant
            instruction = None
        request: results.Message = {**reports.of_message(self.node, self._request), "instruction": instruction}
        return {"address": self.address, "messages": [request] if is_new else [], "more": 0, "held": 0}

    def peers(self) -> results.Peers:
        if self._request.principal == "guest":
            return {"you": self.address, "machines": [], "agents": []}
        return super().peers()

    def require_mesh(self) -> None:
        if self._request.principal == "guest":
            raise Refused("not_for_guests", "A session that was started for a guest can only answer that guest.")

    async def _recipients(self, to: str | None, question: Message | None) -> list[Correspondent]:
        """Find the recipients. A guest's run is refused before any look-up, so it can't learn who exists."""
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
