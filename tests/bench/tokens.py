"""What a model pays to use meshnode. It is counted in bytes, because each model has tokens of its own."""

import json

from tests.bench.figures import Figure
from tests.support.pipes import INITIALIZE, PipeClient, mail_in

TEXT = "The build fails on main. Can you look?"


def tokens(lab):
    desk, laptop = lab.mesh("desk", "laptop")
    writer, reader = PipeClient(desk, "web"), PipeClient(laptop, "api").initialize()
    instructions = _size(writer.response(writer.request("initialize", INITIALIZE))["result"]["instructions"])
    writer.notify("notifications/initialized", {})
    tools = writer.response(writer.request("tools/list", {}))["result"]["tools"]
    listing = _size(_compact(tools))
    detail = f"{listing + instructions:,} bytes: {listing:,} for {len(tools)} tools, {instructions:,} of instructions"
    yield Figure("A model pays for the tool list", detail=detail)

    reader.call("inbox")
    _, call, result = _call(writer, "send", to=reader.address, text=TEXT)
    yield _figure("a send", call - _size(TEXT), result)
    page, call, result = _call(reader, "inbox", wait_seconds=30)
    assert [mail.text for mail in mail_in(page)] == [TEXT], page
    yield _figure("a read", call, result - _size(TEXT))


def _call(session, tool, **arguments):
    """Call the tool. Return its result, the size of the call and the size of the result."""
    result = session.call(tool, **arguments)
    return result, _size(tool + _compact(arguments)), _size(result)


def _figure(what, call, result):
    detail = f"{call + result:,} bytes: {call:,} for the call, {result:,} for the result"
    return Figure(f"A model pays for {what}, beyond the text", detail=detail)


def _compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _size(text):
    return len(text.encode())
