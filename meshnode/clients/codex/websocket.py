"""The WebSocket on which Codex's daemon speaks: text messages, over a local stream."""

import anyio
from anyio.abc import ByteStream
from wsproto import ConnectionType, WSConnection, events
from wsproto.utilities import ProtocolError

from meshnode.core import limits
from meshnode.errors import Refused

_ENDED = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError, ProtocolError)


class WebSocket:
    """The client's end of a WebSocket. Every failure is a `Refused` with the reason `hub_failed`."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._protocol = WSConnection(ConnectionType.CLIENT)
        self._sending = anyio.Lock()

    async def open(self) -> None:
        """Ask the server to upgrade the stream, and wait for it to agree."""
        await self._send(events.Request(host="localhost", target="/"))
        if isinstance(answer := await self._next_event(), events.RejectConnection):
            raise Refused("hub_failed", f"Codex's daemon answered with HTTP status {answer.status_code}.")

    async def send(self, message: str) -> None:
        await self._send(events.TextMessage(message))

    async def receive(self) -> bytes:
        """Return the next whole message, and answer pings meanwhile. A message over the size limit is refused."""
        message = bytearray()
        while True:
            event = await self._next_event()
            if isinstance(event, events.CloseConnection):  # wsproto also reports a malformed frame this way
                raise _hung_up()
            if isinstance(event, events.Ping):
                await self._send(event.response())
            elif isinstance(event, events.Message):
                message += event.data.encode() if isinstance(event.data, str) else event.data
                if len(message) > limits.DAEMON_MESSAGE_BYTES:
                    raise Refused("hub_failed", "Codex's daemon sent a message that is too long.")
                if event.message_finished:
                    return bytes(message)

    async def _next_event(self) -> events.Event:
        try:
            while (event := next(self._protocol.events(), None)) is None:
                self._protocol.receive_data(await self._stream.receive())
        except _ENDED as error:
            raise _hung_up() from error
        return event

    async def _send(self, event: events.Event) -> None:
        try:
            async with self._sending:
                await self._stream.send(self._protocol.send(event))
        except _ENDED as error:
            raise _hung_up() from error


def _hung_up() -> Refused:
    return Refused("hub_failed", "Codex's daemon hung up.")
