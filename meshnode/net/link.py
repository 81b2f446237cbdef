"""An authenticated connection: sends frames in order, pairs asks with answers, and notices when it is dead."""

import itertools
import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio
from anyio.abc import SocketAttribute

from meshnode.core import limits
from meshnode.net.frames import MAY_SEND, Answer, Ask, Frame, FrameStream, Ping, Pong, Principal, framed
from meshnode.net.network import BROKEN
from meshnode.thin.errors import Refused

log = logging.getLogger(__name__)

Hear = Callable[["Link", Frame], Awaitable[None]]
Serve = Callable[["Link", Ask], Awaitable[bytes]]


@dataclass
class _Question:
    settled: anyio.Event = field(default_factory=anyio.Event)
    answer: Answer | None = None


class Link:
    def __init__(self, frames: FrameStream, peer: bytes, principal: Principal) -> None:
        self.peer = peer
        self.principal = principal
        self.ended: str | None = None  # why
        self.backlog_limit = limits.BACKLOG_BYTES
        self._frames = frames
        self._scope = anyio.CancelScope()
        self._outgoing = bytearray()
        self._queued = anyio.Event()
        self._numbers = itertools.count()
        self._questions: dict[int, _Question] = {}
        self._serving = 0
        self._heard_at = self._spoke_at = anyio.current_time()
        self._asked = anyio.Event()
        self._silence = anyio.CancelScope()  # has a deadline while a probe is unanswered
        frames.limit, frames.on_bytes = limits.FRAME_BYTES, self._note_bytes

    async def run(self, hear: Hear, serve: Serve) -> None:
        """Until the link ends. Frames are heard one by one, in order; asks are served side by side."""
        try:
            with self._scope, self._silence:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._write)
                    tasks.start_soon(self._watch)
                    await self._read(hear, lambda ask: tasks.start_soon(self._answer, serve, ask))
        finally:
            self.close("silent" if self._silence.cancel_called else "stopped")

    def send(self, frame: Frame) -> None:
        self._outgoing += framed(frame)
        self._spoke_at = anyio.current_time()
        self._queued.set()
        if len(self._outgoing) > self.backlog_limit:
            self.close("not_reading")

    async def ask(self, request: bytes, *, onward_to: bytes | None = None, passed: bool = False) -> bytes:
        number, question = next(self._numbers), _Question()
        self._questions[number] = question
        try:
            if not self.ended:
                self.send(Ask(number=number, request=request, onward_to=onward_to, passed=passed))
                self._asked.set()
                with anyio.move_on_after(limits.ANSWER_TIMEOUT):
                    await question.settled.wait()
        finally:
            del self._questions[number]
        if question.answer is None:
            raise Refused("no_answer")
        if question.answer.refusal:
            raise Refused(question.answer.refusal)
        return question.answer.outcome

    @property
    def remote_host(self) -> str | None:
        address = self._frames.stream.extra(SocketAttribute.remote_address, None)
        return address[0] if isinstance(address, tuple) else None

    @property
    def in_doubt(self) -> bool:
        return self._silence.deadline < math.inf

    def probe(self, patience: float = limits.PROBE_TIMEOUT) -> None:
        """The link ends unless something is heard in time."""
        if not self.in_doubt:
            self.send(Ping())
        self._silence.deadline = min(self._silence.deadline, anyio.current_time() + patience)

    def close(self, reason: str) -> None:
        self.ended = self.ended or reason
        self._scope.cancel()
        for question in self._questions.values():
            question.settled.set()

    async def _read(self, hear: Hear, start_answering: Callable[[Ask], object]) -> None:
        try:
            while True:
                match await self._frames.receive():
                    case frame if not isinstance(frame, MAY_SEND[self.principal]):
                        raise Refused("out_of_turn")
                    case Ping():
                        self.send(Pong())
                    case Pong():
                        pass
                    case Ask() as ask if self._serving >= limits.ASKS_PER_LINK:
                        self.send(Answer(number=ask.number, refusal="busy"))
                    case Ask() as ask:
                        self._serving += 1
                        start_answering(ask)
                    case Answer() as answer:
                        if question := self._questions.get(answer.number):
                            question.answer = answer
                            question.settled.set()
                    case frame:
                        await hear(self, frame)
        except BROKEN:
            self.close("closed")
        except Refused as refusal:
            self.close(refusal.reason)
        except Exception:
            log.exception("a frame could not be taken in")
            self.close("internal")

    async def _answer(self, serve: Serve, ask: Ask) -> None:
        try:
            self.send(Answer(number=ask.number, outcome=await serve(self, ask)))
        except Refused as refusal:
            self.send(Answer(number=ask.number, refusal=refusal.reason))
        except Exception:  # the peer will send it again, so to die of it would be to die for ever
            log.exception("a request failed")
            self.send(Answer(number=ask.number, refusal="internal"))
        finally:
            self._serving -= 1

    async def _write(self) -> None:
        try:
            while True:
                await self._queued.wait()
                data, self._outgoing, self._queued = bytes(self._outgoing), bytearray(), anyio.Event()
                await self._frames.stream.send(data)
        except BROKEN:
            self.close("closed")

    def _note_bytes(self, mid_frame: bool) -> None:
        self._heard_at = anyio.current_time()
        if self.in_doubt:
            self._silence.deadline = math.inf
        # On a slow network the peer's probe is stuck behind its own large frame, so we answer unasked.
        if mid_frame and self._heard_at - self._spoke_at > limits.PROBE_BUSY:
            self.send(Pong())

    async def _watch(self) -> None:
        while True:
            self._asked = anyio.Event()
            if not self._questions:
                with anyio.move_on_at(self._heard_at + limits.PROBE_IDLE):
                    await self._asked.wait()
            await anyio.sleep(limits.PROBE_BUSY)
            if anyio.current_time() - self._heard_at >= (limits.PROBE_BUSY if self._questions else limits.PROBE_IDLE):
                self.probe()
