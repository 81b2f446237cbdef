"""Codex's processes as the node sees them: this fits `core.hubs`. What Codex calls a thread is a conversation."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

from meshnode.clients.codex import app_server
from meshnode.clients.codex.app_server import AppServer
from meshnode.clients.codex.records import RECORDS, SERVER, may_wake
from meshnode.core.addresses import agent_name
from meshnode.core.daemons import Holder, Sighting
from meshnode.thin.codex_hooks import WAKE_LINE
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home

_ONE_OFF_COMMANDS = {"exec", "e", "review"}
_UNIX = "unix://"  # with no path, the usual one


class CodexHubs:
    def __init__(self, home: Home) -> None:
        self._home = home

    def usual_addresses(self) -> list[str]:
        with suppress(Refused, OSError):  # `doctor` names a damaged record
            return [_usual_address(folder) for folder in RECORDS.config_dirs(self._home)]
        return []

    def holder(self, pid: int, config_dir: bytes | None) -> Holder:
        arguments, agent = [], None
        with suppress(psutil.Error, Refused):  # with a name that can't be one, a session gets its folder's
            process = psutil.Process(pid)
            arguments = process.cmdline()[1:]
            agent = agent_name(name) if (name := process.environ().get("MESHNODE_AGENT")) else None
        if "app-server" not in arguments:
            return Holder(agent=agent, one_off=not _ONE_OFF_COMMANDS.isdisjoint(arguments))
        listens = next((value for flag, value in pairwise(arguments) if flag == "--listen"), "")
        if listens.startswith(f"{_UNIX}/"):
            return Holder(listens.removeprefix(_UNIX), agent)
        address = _usual_address(Path(os.fsdecode(config_dir))) if listens == _UNIX and config_dir else None
        return Holder(address, agent, names_sessions=False)

    def caller(self, meta: Mapping[str, object]) -> str | None:
        """A subagent has a `threadId` of its own, and acts for the thread that `sessionId` names."""
        conversation = meta.get("sessionId") or meta.get("threadId")
        return conversation if isinstance(conversation, str) else None

    @asynccontextmanager
    async def connect(self, address: str) -> AsyncIterator["CodexHub"]:
        async with app_server.connect(address) as server:
            yield CodexHub(self._home, server)


class CodexHub:
    def __init__(self, home: Home, server: AppServer) -> None:
        self.pid = server.pid
        self._home = home
        self._server = server
        self._config_dir = Path(server.config_dir)

    async def conversations(self) -> list[str]:
        return list((await self._server.call("thread/loaded/list"))["data"])

    async def next_change(self) -> tuple[str, str]:
        about = (await self._server.notifications.receive())["params"]
        if "thread" in about:
            return about["thread"]["id"], _state(about["thread"]["status"])
        return about["threadId"], _state(about["status"]) if "status" in about else "closed"

    async def look_at(self, conversation: str) -> Sighting | None:
        try:
            # The daemon subscribes every client to a subagent, and keeps a thread open for any subscriber.
            await self._server.call("thread/unsubscribe", threadId=conversation)
            thread = (await self._server.call("thread/read", threadId=conversation))["thread"]
            if thread["ephemeral"] or thread.get("parentThreadId"):
                return None
            if not (await self._our_server(conversation)).get("tools"):
                return None
        except Refused as refusal:
            if refusal.reason == "hub_refused":  # it has closed meanwhile
                return None
            raise
        record = RECORDS.load(self._home, self._config_dir)
        if record is None:
            return None
        folder = os.path.realpath(os.fsencode(thread["cwd"]))  # noqa: ASYNC240
        return Sighting(folder, os.fsencode(record.config_dir), _state(thread["status"]))

    def may_wake(self) -> bool:
        return may_wake(self._home, self._config_dir)

    async def wake(self, conversation: str) -> None:
        """Unlike a queued message, this also starts a turn after Esc."""
        # A thread is still shown as idle for the 2 s that it takes to close. Asked for a turn then, the daemon never
        # answers another call about it, not even to resume it. Its servers are the first thing that it stops.
        if (await self._our_server(conversation)).get("runtimeStatus", "cancelled") == "cancelled":
            raise Refused("session_ended", "It is closing, or has lost the meshnode tools.")
        await self._server.call("turn/start", threadId=conversation, input=[{"type": "text", "text": WAKE_LINE}])

    async def _our_server(self, conversation: str) -> dict[str, Any]:
        """Empty for a thread that was opened before `connect`. Asking starts the pipe, which Codex would put off."""
        servers = await self._server.call(
            "mcpServerStatus/list", threadId=conversation, serverName=SERVER, detail="toolsAndAuthOnly"
        )
        return next((server for server in servers["data"] if server["name"] == SERVER), {})


def _usual_address(config_dir: Path) -> str:
    return str(config_dir / "app-server-control" / "app-server-control.sock")


def _state(status: dict[str, Any]) -> str:
    if status["type"] == "active":
        return "awaiting_approval" if status["activeFlags"] else "working"
    return "closed" if status["type"] == "notLoaded" else "idle"  # also after a turn that has failed
