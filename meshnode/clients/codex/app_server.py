"""A connection to Codex's app server, the daemon that holds the conversations of all its windows."""

import itertools
import json
import math
import socket
import struct
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from anyio.abc import SocketAttribute, SocketStream

from meshnode.clients.codex.program import INTRODUCTION
from meshnode.clients.codex.websocket import WebSocket
from meshnode.core import limits
from meshnode.thin.errors import Refused

_WATCHED = ("thread/started", "thread/status/changed", "thread/closed")
_MACOS_PEER_PID = (0, 2)  # SOL_LOCAL and LOCAL_PEERPID, which `socket` doesn't name


class AppServer:
    def __init__(self, stream: SocketStream) -> None:
        self.pid = _peer_pid(stream.extra(SocketAttribute.raw_socket))
        self.config_dir = ""
        self._socket = WebSocket(stream)
        self._ids = itertools.count(1)
        self._awaited: dict[int, anyio.Event] = {}
        self._answers: dict[int, dict[str, Any]] = {}
        self._notify, self.notifications = anyio.create_memory_object_stream[dict[str, Any]](math.inf)

    async def call(self, method: str, **params: object) -> Any:
        number = next(self._ids)
        self._awaited[number] = answered = anyio.Event()
        try:
            with anyio.move_on_after(limits.DAEMON_CALL):
                await self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
                await answered.wait()
        finally:
            del self._awaited[number]
            answer = self._answers.pop(number, None)
        if answer is None:
            raise Refused("hub_failed", f"Codex's daemon did not answer {method}.")
        if "result" not in answer:
            raise Refused("hub_refused", f"Codex's daemon refused {method}: {answer.get('error')}")
        return answer["result"]

    @asynccontextmanager
    async def running(self) -> AsyncIterator["AppServer"]:
        with self._notify, self.notifications:
            with anyio.move_on_after(limits.DAEMON_CALL) as opening:
                await self._socket.open()
            if opening.cancelled_caught:
                raise Refused("hub_failed", "Codex's daemon doesn't answer.")
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._read)
                self.config_dir = (await self.call("initialize", **INTRODUCTION))["codexHome"]
                await self._socket.send('{"method": "initialized"}')
                yield self
                tasks.cancel_scope.cancel()

    async def _read(self) -> None:
        """The daemon's own requests, such as for an approval, are left for a window to answer."""
        while True:
            message = json.loads(await self._socket.receive())
            if message.get("method") in _WATCHED:
                self._notify.send_nowait(message)
            elif "method" not in message and message.get("id") in self._awaited:
                self._answers[message["id"]] = message
                self._awaited[message["id"]].set()


@asynccontextmanager
async def connect(address: str) -> AsyncIterator[AppServer]:
    try:
        stream = await anyio.connect_unix(await anyio.Path(address).resolve())  # a link to a short path
    except OSError as error:
        raise Refused("no_hub", f"No daemon of Codex's listens at {address}.") from error
    async with stream, AppServer(stream).running() as server:
        yield server


def _peer_pid(connection: socket.socket) -> int:
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    else:
        credentials = connection.getsockopt(*_MACOS_PEER_PID, struct.calcsize("i"))
    return int(struct.unpack_from("i", credentials)[0])
