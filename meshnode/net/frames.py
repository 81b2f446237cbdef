"""Everything that one node says to another on a link, and who may say it.

What an `Ask` can hold. Each is answered with an `Outcome`, and only once its effect is on disk.

Frames on a byte stream: four bytes of length, then that much CBOR.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, ClassVar, Literal, TypeVar

from anyio.abc import ByteStream
from pydantic import Field

from meshnode.core import limits
from meshnode.core.envelopes import MessageId, Parcel
from meshnode.core.identity import Signed
from meshnode.core.rosters import Profile
from meshnode.core.sharing import Description, Endpoints
from meshnode.core.wire import Count, Key, Wire, Word, check, encode, unpack
from meshnode.thin.errors import Refused

Principal = Literal["member", "joiner", "visitor", "guest", "host"]  # a visitor has come to pair


class Tagged(Wire):
    kind: ClassVar[str]

    def pack(self) -> bytes:
        return encode(self, kind=self.kind)


T = TypeVar("T", bound=Tagged)


def parse(data: bytes, kinds: Mapping[str, type[T]]) -> T | None:
    """None for a kind that a later release has added."""
    fields = unpack(data)
    if not isinstance(fields, dict) or not isinstance(fields.get("kind"), str):
        raise Refused("malformed", "a frame is a map with a kind")
    model = kinds.get(fields["kind"])
    return check(model, fields) if model else None


class Frame(Tagged):
    pass


class Challenge(Frame):
    kind = "challenge"
    versions: list[Count]
    features: list[Word] = []
    nonce: Key


class Hello(Frame):
    kind = "hello"
    proof: Signed
    records: list[Signed] = []  # the dialler's chain of admissions
    digest: bytes = b""  # of all its records


class Welcome(Frame):
    kind = "welcome"
    digest: bytes = b""


class Refusal(Frame):
    kind = "refusal"
    reason: Word
    records: list[Signed] = []  # for an ex-member, those that make it one


class Join(Frame):
    kind = "join"
    secret: Annotated[bytes, Field(max_length=64)]
    card: Signed


class Joined(Frame):
    kind = "joined"
    discovery_secret: Key


class Knock(Frame):
    """With no card it only asks what the link is for."""

    kind = "knock"
    secret: Annotated[bytes, Field(max_length=64)]
    card: Signed | None = None
    commitment: Key | None = None


class Offer(Frame):
    """All that a guest learns of its host."""

    kind = "offer"
    card: Signed
    description: Description = ""
    agents: Annotated[list[Profile], Field(max_length=limits.SHARED_AGENTS)] = []
    endpoints: Endpoints = []
    reusable: bool = False
    status: Word = "ready"
    nonce: Key | None = None  # in answer to a commitment


class Reveal(Frame):
    kind = "reveal"
    nonce: Key


class Run(Frame):
    """First on a link. The id is new at each start of a node, and so tells a clone from a second link."""

    kind = "run"
    id: Annotated[bytes, Field(max_length=32)]


class Records(Frame):
    kind = "records"
    records: list[Signed] = []
    more: bool = False  # a set is weighed whole, so that a removal isn't split from what makes it count


class Ping(Frame):
    kind = "ping"


class Pong(Frame):
    kind = "pong"


class Reach(Frame):
    """Changes to the set of machines that the speaker has a link to."""

    kind = "reach"
    gained: list[Key] = []
    lost: list[Key] = []


class News(Frame):
    kind = "news"
    roster: Signed


class Ask(Frame):
    kind = "ask"
    number: Count
    request: bytes
    onward_to: Key | None = None  # asks the hearer to pass it through
    passed: bool = False  # it is another machine's request, not the speaker's


class Answer(Frame):
    kind = "answer"
    number: Count
    outcome: bytes = b""
    refusal: Word | None = None


FRAMES = {frame.kind: frame for frame in Frame.__subclasses__()}

# After the handshake.
MAY_SEND: dict[Principal, tuple[type[Frame], ...]] = {
    "member": (Run, Records, Ping, Pong, Reach, News, Ask, Answer),
    "joiner": (Join,),
    "visitor": (Knock, Reveal),
    "guest": (Ping, Pong, Ask, Answer),
    "host": (Ping, Pong, Ask, Answer, Offer),
}


def record_frames(records: Iterable[Signed]) -> Iterator[Records]:
    batch: list[Signed] = []
    size = 0
    for record in records:
        if size >= limits.BATCH_BYTES:
            yield Records(records=batch, more=True)
            batch, size = [], 0
        batch.append(record)
        size += len(record.body)
    yield Records(records=batch)


_ONE_BATCH = Field(max_length=limits.BATCH_ITEMS)


class Request(Tagged):
    # Whether it can come through a third machine: so only if all that it holds is signed.
    passes_through: ClassVar[bool] = False


class Deliver(Request):
    """To the recipient. The outcome holds its receipts."""

    kind = "deliver"
    passes_through = True
    parcels: Annotated[list[Parcel], _ONE_BATCH]


class Slips(Request):
    """To their addressee, whose outcome acknowledges the receipts among them, or to a relay."""

    kind = "slips"
    passes_through = True
    slips: Annotated[list[Signed], _ONE_BATCH]


class Hold(Request):
    """From the sender to a relay."""

    kind = "hold"
    parcels: Annotated[list[Parcel], _ONE_BATCH]


class Release(Request):
    """From the sender to a relay."""

    kind = "release"
    ids: Annotated[list[MessageId], _ONE_BATCH]


class Consign(Request):
    """Ahead of a `Deliver` or `Hold` of an envelope with cargo. The outcome says how much of that is there."""

    kind = "consign"
    passes_through = True
    envelope: Signed


class Chunk(Request):
    """More of it. The signed envelope has its digests."""

    kind = "chunk"
    passes_through = True
    id: MessageId
    offset: Count
    data: bytes


class Confide(Request):
    """A signed note about a claim. The outcome holds the note that answers it."""

    kind = "confide"
    passes_through = True
    note: Signed


class FetchCode(Request):
    """For the code that the other runs. Only the link vouches for the answer, so it never passes through."""

    kind = "fetch_code"


class PackedCode(Wire):
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{16,64}$")]
    version: Annotated[str, Field(pattern=r"^[0-9][0-9a-z.+]{0,39}$")]
    wheel: bytes
    constraints: str


class Twins(Request):
    """To each run of a machine that has more than one link to us: whether two are known to be alive."""

    kind = "twins"
    seen: bool = False


class Enquiry(Request):
    """For the other's vitals."""

    kind = "enquiry"


class Vitals(Wire):
    clock: Count  # in seconds
    version: Annotated[str, Field(pattern=r"^[0-9][0-9a-z.+]{0,39}$")]
    code: Annotated[str, Field(max_length=64)] | None = None  # tells apart two states of one version


class Outcome(Wire):
    slips: Annotated[list[Signed], _ONE_BATCH] = Field(default_factory=list)
    declined: Annotated[list[Word | None], _ONE_BATCH] = Field(default_factory=list)  # why each parcel was not taken
    have: Count = 0  # bytes of cargo
    note: Signed | None = None
    code: PackedCode | None = None
    vitals: Vitals | None = None


REQUESTS = {request.kind: request for request in Request.__subclasses__()}
FROM_OUTSIDERS = (Deliver, Slips, Consign, Chunk)  # all that a guest or a host may ask


def framed(frame: Frame) -> bytes:
    body = frame.pack()
    return len(body).to_bytes(4) + body


class FrameStream:
    def __init__(self, stream: ByteStream) -> None:
        self.stream = stream
        self.limit = limits.STRANGER_FRAME_BYTES  # raised once we know who is there
        self.on_bytes: Callable[[bool], None] = lambda mid_frame: None
        self._buffer = bytearray()

    async def send(self, *frames: Frame) -> None:
        await self.stream.send(b"".join(map(framed, frames)))

    async def receive(self) -> Frame:
        while True:
            size = int.from_bytes(await self._read(4))
            if size > self.limit:
                raise Refused("frame_too_large", f"a frame of {size} bytes is over the limit of {self.limit}")
            if frame := parse(await self._read(size), FRAMES):
                return frame

    async def _read(self, size: int) -> bytes:
        while len(self._buffer) < size:
            self._buffer += await self.stream.receive()
            self.on_bytes(len(self._buffer) < size)
        data = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        return data
