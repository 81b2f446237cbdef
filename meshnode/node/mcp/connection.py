"""One pipe's connection: its notes, and the MCP lines between them."""

import gc
import importlib
import json
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import cache

import anyio
import anyio.to_thread

from meshnode.agents.sessions import Origin, Session
from meshnode.node.calls.caller import Caller, RunCaller
from meshnode.node.lines import Lines
from meshnode.node.mcp.arguments import Invocation
from meshnode.node.mcp.pages import Result
from meshnode.node.mcp.showings import PendingReads
from meshnode.node.mcp.tools import call_tool
from meshnode.node.node import Node
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home


@cache
def _load_sdk() -> None:
    importlib.import_module("meshnode.node.mcp.sdk")
    gc.collect()
    gc.freeze()  # or each full collection would go through all of it, and hold up the mail


class PipeConnection:
    def __init__(self, node: Node, home: Home, origin: Origin, lines: Lines) -> None:
        self._node = node
        self._home = home
        self._origin = origin
        self._lines = lines
        self._pending_reads = PendingReads()
        self._session: Session | None = None

    async def serve(self) -> None:
        node = self._node
        # A client with hooks has its session opened by them, since they know which conversation it resumes.
        own_session = await node.sessions.open(self._origin) if self._origin.client == "mcp" else None
        node.daemons.heard_from(self._origin.client, self._origin.pid, self._origin.config_dir)
        await self._lines.answer(result={})
        try:
            async with anyio.create_task_group() as tasks:
                with node.wakers.turn_ended.watch(self._origin.pid) as turn_ended:
                    tasks.start_soon(self._pending_reads.run, turn_ended)
                    await self._serve_mcp()
                tasks.cancel_scope.cancel()
        finally:
            await self._pending_reads.close()
        if own_session:
            await node.sessions.end(own_session)

    async def _serve_mcp(self) -> None:
        # The SDK takes a second and 30 MB to import, which a node with no session needn't spend.
        await anyio.to_thread.run_sync(_load_sdk)
        from meshnode.node.mcp import sdk

        await sdk.serve(self._requests(), self._lines.send, self._call)

    async def _requests(self) -> AsyncIterator[bytes]:
        while (line := await self._lines.receive()) is not None:
            if not line.startswith(b"!"):
                yield line
                continue
            note, _, request = line[1:].decode(errors="replace").partition(" ")
            if note == "listed":
                self._node.wakers.tools_listed(self._origin.pid)
            elif note == "opened":
                self._pending_reads.opened(request)
            elif note == "flushed":
                await self._pending_reads.flushed(request)
            elif note == "cancelled":
                await self._pending_reads.cancelled(request)

    async def _calling_session(self, invocation: Invocation) -> Session:
        node, origin, last = self._node, self._origin, self._session
        if hubs := self._node.world.hubs.get(origin.client):
            origin = replace(origin, conversation=hubs.caller(invocation.meta))
            if origin.conversation is None:
                raise Refused("unknown_session", "The client did not say which of its sessions is calling. Update it.")
            last = node.sessions.held_for(origin.pid, origin.conversation)
        if last and node.sessions.at(last.mailbox) is last:
            return last
        self._session = await node.sessions.open(origin)  # asks the system about the process, which is slow
        return self._session

    async def _caller(self, invocation: Invocation) -> Caller:
        if self._origin.client == "run":  # which is no session, and holds no mailbox
            return await RunCaller.open(self._node, self._origin.conversation)
        session = await self._calling_session(invocation)
        return Caller(self._node, session.mailbox, session)

    async def _call(self, request_id: object, invocation: Invocation) -> Result:
        request = json.dumps(request_id)
        caller = await self._caller(invocation)
        async with self._pending_reads.showing(request, caller):
            return await call_tool(self._home, caller, invocation)
