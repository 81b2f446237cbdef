import cbor2
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from meshnode.core import limits
from meshnode.errors import Refused
from meshnode.net.frames import FRAMES, REQUESTS, Ask, FrameStream, Ping, framed, parse
from tests.support.refusals import refused

ASK = Ask(number=7, request=b"request")


class Chunks:
    def __init__(self, data, size):
        self.chunks = (data[start : start + size] for start in range(0, len(data), size))

    async def receive(self, max_bytes):
        return next(self.chunks)


def receive(data, count=1, chunk_size=65536):
    async def main():
        frames = FrameStream(Chunks(data, chunk_size))
        return [await frames.receive() for _ in range(count)]

    return trio.run(main)


def raw(body):
    return len(body).to_bytes(4) + body


@pytest.mark.parametrize("chunk_size", [1, 5, 65536])
def test_frames_arrive_however_the_bytes_are_split(chunk_size):
    assert receive(framed(ASK) + framed(Ping()) + b"\0\0", 2, chunk_size) == [ASK, Ping()]


def test_unknown_kinds_and_fields_are_skipped():
    later = [{"kind": "telepathy"}, {"kind": "ask", "number": 7, "request": b"request", "urgency": 3}]
    assert receive(b"".join(raw(cbor2.dumps(fields)) for fields in later)) == [ASK]


def test_a_strangers_large_frame_is_refused_on_its_length_alone():
    with refused("frame_too_large"):
        receive((limits.STRANGER_FRAME_BYTES + 1).to_bytes(4))


@pytest.mark.parametrize(
    "body",
    [
        b"",
        cbor2.dumps(["ping"]),
        cbor2.dumps({"kind": "ask", "number": "7", "request": b""}),
        cbor2.dumps({"kind": "ping", "tagged": 2**80}),
        b"\x81" * 10_000 + b"\x00",
        b"\x9b" + b"\x7f" * 8,
        b"\xa2" + (cbor2.dumps("kind") + cbor2.dumps("ping")) * 2,
    ],
    ids=["empty", "no map", "wrong type", "tag", "deep", "huge list", "repeated key"],
)
def test_malformed_frames(body):
    with refused("malformed"):
        receive(raw(body))


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["body", "signature", "envelope"]), inner),
    max_leaves=6,
)


@given(st.sampled_from([*FRAMES.values(), *REQUESTS.values()]), st.data())
def test_any_fields_are_refused_or_make_a_frame_that_survives_a_round_trip(model, data):
    kinds = {model.kind: model}
    fields = data.draw(st.fixed_dictionaries({}, optional=dict.fromkeys(model.model_fields, values)))
    try:
        frame = parse(cbor2.dumps({"kind": model.kind, **fields}), kinds)
    except Refused:
        return
    assert parse(frame.pack(), kinds) == frame


@pytest.mark.parametrize("size", [2**16 - 1, 2**16, limits.CHUNK_BYTES])
def test_a_large_payload_is_the_same_cbor_as_the_encoder_gives(size):
    fields = {"id": bytes(12), "offset": 3, "kind": "chunk", "data": b"x" * size}
    packed = REQUESTS["chunk"](**fields).pack()
    assert (cbor2.loads(packed), len(packed)) == (fields, len(cbor2.dumps(fields)))
