"""The pipe answers the opening requests itself. These tests hold its copy to the SDK's original."""

import json
import re

import anyio
import pytest
from mcp_types import version

from meshnode.core import limits
from meshnode.node.mcp import sdk
from meshnode.node.mcp.pages import Result
from meshnode.node.mcp.tools import ClaimArguments, InboxArguments, PeersArguments, SendArguments
from meshnode.thin import pipe
from meshnode.thin.pipe import STAMP
from meshnode.thin.tools import INSTRUCTIONS, TOOLS
from tests.support.pipes import INITIALIZE, MODERN

FUTURE = {"_meta": {**MODERN["_meta"], "io.modelcontextprotocol/protocolVersion": "2099-01-01"}}
INCOMPLETE = {"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}}
HANDSHAKE = ("initialize", INITIALIZE)
SCHEMAS = {tool["name"]: tool["inputSchema"] for tool in TOOLS}


def sdk_answer(*requests):
    """To the last of the requests. Every tool fails."""
    responses = []

    async def converse():
        writer, reader = anyio.create_memory_object_stream(1)

        async def lines():
            for number, (method, params) in enumerate(requests):
                yield json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
                responses.append(json.loads(await reader.receive()))
                if method == "initialize":
                    yield json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"})

        async def fail(*_):
            return Result("It failed.", failed=True)

        with writer, reader:
            await sdk.serve(lines(), writer.send_nowait, lambda: False, fail)

    anyio.run(converse)
    return {key: value for key, value in responses[-1].items() if key in ("result", "error")}


@pytest.mark.parametrize(
    "requests",
    [
        *[
            [("initialize", {**INITIALIZE, "protocolVersion": asked})]
            for asked in (*pipe.HANDSHAKE_VERSIONS, *pipe.MODERN_VERSIONS, "1999-01-01")
        ],
        [HANDSHAKE, ("tools/list", {})],
        [HANDSHAKE, ("ping", {})],
        [("server/discover", MODERN)],
        [("tools/list", MODERN)],
        [("server/discover", FUTURE)],
        [("tools/list", FUTURE)],
        [("server/discover", INCOMPLETE)],
        [("tools/list", INCOMPLETE)],
    ],
    ids=lambda requests: requests[-1][0],
)
def test_the_pipe_answers_as_the_sdk_does(requests):
    method, params = requests[-1]
    assert pipe.opening_answer(method, {"_meta": {}, **params}) == sdk_answer(*requests)


@pytest.mark.parametrize(("before", "meta"), [([HANDSHAKE], {}), ([], MODERN["_meta"])], ids=["legacy", "modern"])
def test_the_pipe_fails_a_tool_as_the_sdk_does(before, meta):
    params = {"name": "inbox", "_meta": {**meta, STAMP: "00"}}
    assert pipe.failure_response("tools/call", params, "It failed.") == sdk_answer(*before, ("tools/call", params))


def test_the_pipe_knows_the_versions_that_the_sdk_does():
    assert set(pipe.HANDSHAKE_VERSIONS) == set(version.HANDSHAKE_PROTOCOL_VERSIONS)
    assert set(pipe.MODERN_VERSIONS) == set(version.MODERN_PROTOCOL_VERSIONS)


@pytest.mark.parametrize(
    ("tool", "model"),
    [("send", SendArguments), ("inbox", InboxArguments), ("peers", PeersArguments), ("claim", ClaimArguments)],
)
def test_a_schema_describes_the_arguments_that_the_node_takes(tool, model):
    def bare(field):
        field = field.get("anyOf", [field])[0]
        return {key: value for key, value in field.items() if key not in ("title", "description", "default")}

    told, taken = SCHEMAS[tool], model.model_json_schema()
    assert told.get("required") == taken.get("required")
    assert {name: bare(field) for name, field in told["properties"].items()} == {
        name: bare(field) for name, field in taken["properties"].items()
    }


def test_the_limits_that_a_model_is_told_are_the_real_ones():
    told = json.dumps(TOOLS)
    assert set(re.findall(r"at most (\d+)", told)) == {str(limits.TOOL_WAIT)}
    assert re.findall(r"(\d+) KiB", told) == [str(limits.TEXT_BYTES // limits.KIB)]


def test_all_that_a_model_is_told_stays_under_6_kb():
    assert len(json.dumps([INSTRUCTIONS, TOOLS]).encode()) < 6000
