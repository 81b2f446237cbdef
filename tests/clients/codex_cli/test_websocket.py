import anyio
import pytest
from anyio.streams.stapled import StapledObjectStream

from meshnode.clients.codex.websocket import WebSocket
from meshnode.thin.errors import Refused


def receiving(data):
    """The message that `data` holds, given a byte at a time where it is short, and all that was sent in answer."""

    async def exchange():
        to_client, from_server = anyio.create_memory_object_stream(len(data))
        to_server, from_client = anyio.create_memory_object_stream(10)
        with from_server, to_server, from_client:
            with to_client:
                for piece in [data] if len(data) > 100 else [bytes([byte]) for byte in data]:
                    to_client.send_nowait(piece)
            message = await WebSocket(StapledObjectStream(to_server, from_server)).receive()
            to_server.close()
            return message, b"".join([each async for each in from_client])

    return anyio.run(exchange)


def test_a_message_is_joined_from_its_fragments_and_a_ping_between_them_is_answered():
    message, sent = receiving(b"\x01\x02he" + b"\x89\x01!" + b"\x80\x03llo")
    assert (message, sent[:2], sent[6] ^ sent[2]) == (b"hello", b"\x8a\x81", ord("!"))


@pytest.mark.parametrize(
    ("head", "size"), [(b"\x7d", 125), (b"\x7e\x00\x7e", 126), (b"\x7f" + (2**16).to_bytes(8), 2**16)]
)
def test_each_way_to_give_a_length_is_read(head, size):
    assert receiving(b"\x81" + head + b"x" * size) == (b"x" * size, b"")


@pytest.mark.limit("DAEMON_MESSAGE_BYTES")
@pytest.mark.parametrize(
    ("data", "cause"), [(b"\x81\x05he", "hung up"), (b"\x88\x00", "hung up"), (b"\x81\x7f" + b"\xff" * 8, "too long")]
)
def test_an_end_or_an_endless_message_is_refused(data, cause):
    with pytest.raises(Refused, match=cause):
        receiving(data)
