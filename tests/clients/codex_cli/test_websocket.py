import anyio
import pytest
import wsproto

from meshnode.clients.codex.websocket import WebSocket
from meshnode.core import limits
from meshnode.errors import Refused

PIECE = 2**16


class Daemon:
    """A stream that answers the handshake, gives `data` in pieces, and ends. Short data comes a byte at a time."""

    def __init__(self, data, greeting=None):
        step = PIECE if len(data) > 100 else 1
        self.pieces = [data[at : at + step] for at in range(0, len(data), step)]
        self.greeting = greeting
        self.sent = None

    async def send(self, data):
        if self.sent is not None:
            self.sent += data
            return
        server = wsproto.WSConnection(wsproto.ConnectionType.SERVER)
        server.receive_data(data)
        self.pieces.insert(0, self.greeting or server.send(wsproto.events.AcceptConnection()))
        self.sent = b""

    async def receive(self):
        if not self.pieces:
            raise anyio.EndOfStream
        return self.pieces.pop(0)


def first_message(daemon):
    async def exchange():
        socket = WebSocket(daemon)
        await socket.open()
        return await socket.receive()

    return anyio.run(exchange)


def long_frame(size, *, stated=None, first=b"\x81"):
    return first + b"\x7f" + (stated or size).to_bytes(8) + b"x" * size


def test_a_message_is_joined_from_its_fragments_and_a_ping_between_them_is_answered():
    daemon = Daemon(b"\x01\x02he" + b"\x89\x01!" + b"\x80\x03llo")
    assert first_message(daemon) == b"hello"
    assert (daemon.sent[:2], daemon.sent[6] ^ daemon.sent[2]) == (b"\x8a\x81", ord("!"))


@pytest.mark.parametrize(
    ("head", "size"), [(b"\x7d", 125), (b"\x7e\x00\x7e", 126), (b"\x7f" + (2**16).to_bytes(8), 2**16)]
)
def test_each_way_to_give_a_length_is_read(head, size):
    daemon = Daemon(b"\x81" + head + b"x" * size)
    assert (first_message(daemon), daemon.sent) == (b"x" * size, b"")


@pytest.mark.parametrize("data", [b"\x81\x05he", b"\x88\x00", b"\x81\x7f" + b"\xff" * 8])
def test_an_end_or_a_malformed_frame_is_refused(data):
    with pytest.raises(Refused, match="hung up"):
        first_message(Daemon(data))


@pytest.mark.limit("DAEMON_MESSAGE_BYTES")
def test_a_message_may_reach_the_limit_and_is_refused_as_soon_as_it_passes_it():
    most = limits.DAEMON_MESSAGE_BYTES
    assert len(first_message(Daemon(long_frame(most)))) == most
    with pytest.raises(Refused, match="too long"):
        first_message(Daemon(long_frame(most, first=b"\x01") + b"\x80\x01x"))
    endless = Daemon(long_frame(most + 3 * PIECE, stated=2**62))
    with pytest.raises(Refused, match="too long"):
        first_message(endless)
    assert endless.pieces


@pytest.mark.parametrize(
    ("greeting", "cause"),
    [(b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n", "status 403"), (b"HTTP/1.1 101 " + b"x" * PIECE, "hung up")],
    ids=["refused", "endless"],
)
def test_a_failed_handshake_is_refused(greeting, cause):
    daemon = Daemon(b"x", greeting)
    with pytest.raises(Refused, match=cause):
        first_message(daemon)
    assert daemon.pieces
