"""As much of a WebSocket client (RFC 6455) as Codex's daemon needs: text messages, on a local stream.

None of our libraries speaks it, and every install would carry one more for the sake of one client's experimental API.
"""

import base64
import os
from itertools import cycle

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from meshnode.core import limits
from meshnode.thin.errors import Refused

_TEXT, _CLOSE, _PING, _PONG = 1, 8, 9, 10
_FINAL = _MASKED = 0x80
_LENGTH_BYTES = {126: 2, 127: 8}  # by the length that stands for them
_HEAD_BYTES = 16_384
_ENDED = (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class WebSocket:
    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._received = BufferedByteReceiveStream(stream)
        self._sending = anyio.Lock()

    async def open(self) -> None:
        fields = {
            "Host": "localhost",
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
        }
        lines = ["GET / HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
        await self._write("\r\n".join(lines).encode())
        try:
            head = await self._received.receive_until(b"\r\n\r\n", _HEAD_BYTES)
        except (anyio.DelimiterNotFound, *_ENDED) as error:
            raise _hung_up() from error
        if not head.startswith(b"HTTP/1.1 101"):
            raise Refused("hub_failed", f"Codex's daemon answered {head[:80]!r}.")

    async def send(self, message: bytes) -> None:
        await self._send_frame(_TEXT, message)

    async def receive(self) -> bytes:
        message = bytearray()
        while True:
            final, kind, payload = await self._receive_frame(limits.DAEMON_MESSAGE_BYTES - len(message))
            if kind == _CLOSE:
                raise _hung_up()
            if kind == _PING:
                await self._send_frame(_PONG, payload)
            elif kind != _PONG:
                message += payload
                if final:
                    return bytes(message)

    async def _receive_frame(self, room: int) -> tuple[bool, int, bytes]:
        try:
            first, length = await self._received.receive_exactly(2)
            if length in _LENGTH_BYTES:
                length = int.from_bytes(await self._received.receive_exactly(_LENGTH_BYTES[length]))
            if length > room:
                raise Refused("hub_failed", "Codex's daemon sent a message that is too long.")
            return bool(first & _FINAL), first & 0x0F, await self._received.receive_exactly(length)
        except _ENDED as error:
            raise _hung_up() from error

    async def _send_frame(self, kind: int, payload: bytes) -> None:
        size, mask = len(payload), os.urandom(4)
        length = size if size < 126 else 126 if size < 2**16 else 127
        in_full = size.to_bytes(_LENGTH_BYTES[length]) if length in _LENGTH_BYTES else b""
        masked = bytes(byte ^ key for byte, key in zip(payload, cycle(mask)))
        await self._write(bytes([_FINAL | kind, _MASKED | length]) + in_full + mask + masked)

    async def _write(self, data: bytes) -> None:
        try:
            async with self._sending:
                await self._stream.send(data)
        except _ENDED as error:
            raise _hung_up() from error


def _hung_up() -> Refused:
    return Refused("hub_failed", "Codex's daemon hung up.")
