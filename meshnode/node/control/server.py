"""The control socket. A connection makes one call, and hanging up cancels it."""

import importlib
import json
import logging
import os
import pkgutil
from typing import Any, TypeVar

import anyio
from anyio.abc import ByteStream, TaskStatus
from pydantic import BaseModel, ValidationError

from meshnode import __version__
from meshnode.core.wire import describe
from meshnode.net.tls import accept_for_ever
from meshnode.node import control
from meshnode.node.control.call import Call, Context, StatedOrigin
from meshnode.node.lines import Lines
from meshnode.node.mcp.connection import PipeConnection
from meshnode.node.node import Node
from meshnode.node.settings import Settings
from meshnode.thin.control import FLUSHED
from meshnode.thin.errors import Refused, first_cause
from meshnode.thin.home import Home

log = logging.getLogger(__name__)

M = TypeVar("M", bound=BaseModel)

CALLS: dict[str, type[Call]] = {
    each.call: each
    for module in pkgutil.iter_modules(control.__path__, f"{control.__name__}.")
    if module.name.endswith("_calls")
    for each in vars(importlib.import_module(module.name)).values()
    if isinstance(each, type) and issubclass(each, Call) and hasattr(each, "call")
}


class ControlServer:
    def __init__(self, node: Node, home: Home, settings: Settings) -> None:
        self._node = node
        self._home = home
        self._settings = settings

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        """The working folder is the one for the socket."""
        async with await anyio.create_unix_listener(os.path.basename(self._home.socket), mode=0o600) as listener:
            task_status.started()
            await accept_for_ever(listener, self._handle)

    async def _handle(self, stream: ByteStream) -> None:
        async with stream:
            lines = Lines(stream)
            try:
                if (line := await lines.receive()) is not None:
                    await self._dispatch(parse_call(line), lines)
            except* Refused as refusals:
                refusal = first_cause(refusals)
                await lines.answer(error={"reason": getattr(refusal, "reason", ""), "message": str(refusal)})
            except* Exception:
                log.exception("a control call failed")
                message = f"The node has met a fault of its own. See {self._home.log}."
                await lines.answer(error={"reason": "internal", "message": message})

    async def _dispatch(self, fields: dict[str, Any], lines: Lines) -> None:
        if fields["call"] == "mcp":
            origin = checked(StatedOrigin, fields.get("origin")).checked()
            await PipeConnection(self._node, self._home, origin, lines).serve()
        elif fields["call"] in CALLS:
            await self._run(checked(CALLS[fields["call"]], fields), lines)
        else:
            raise Refused(
                "unknown_call",
                f"The running node is version {__version__}, which can't do that. Run `meshnode down`, then `up`.",
            )

    async def _run(self, call: Call, lines: Lines) -> None:
        context, shown = Context(self._node, self._home, self._settings), False

        async def answer() -> None:
            await lines.answer(result=await call.run(context))

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(answer)
                shown = await lines.receive() == FLUSHED
                tasks.cancel_scope.cancel()
        finally:
            if context.caller:
                await context.caller.settle(shown=shown)


def parse_call(line: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise Refused("malformed", "A call is one line of JSON.") from error
    if not isinstance(fields, dict) or not isinstance(fields.get("call"), str):
        raise Refused("malformed", "A call is an object with the field `call`.")
    return fields


def checked(model: type[M], fields: object) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise Refused("malformed", describe(error)) from error
