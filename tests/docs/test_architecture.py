"""A message really takes the way that docs/architecture.md lists."""

import sys
from pathlib import Path

from tests.docs.pages import CHECKOUT, page, rows, spans
from tests.sim.machine import origin
from tests.sim.simulation import simulated

WAY = [(spans(file)[0], spans(function)[0]) for _, file, function, *_ in rows(page("docs/architecture.md"), "Step")]


@simulated
async def test_a_message_passes_the_listed_functions_in_their_order(sim):
    a, b = await sim.mesh("a", "b")
    session = await b.open_session("api")
    woken = sim.begin(b.node.wakers.wait, origin(session.record.pid), "idle", stay=True)
    await sim.settle(60)
    calls = []

    def note(frame, event, _):
        path = Path(frame.f_code.co_filename)
        if event == "call" and path.is_relative_to(CHECKOUT / "meshnode"):
            calls.append((str(path.relative_to(CHECKOUT / "meshnode")), frame.f_code.co_qualname))

    sys.setprofile(note)
    try:
        await a.send("api@b", "hello")
        await sim.settle(1)
        texts = await b.texts("api")
    finally:
        sys.setprofile(None)

    assert (woken, texts) == ([True], ["hello"])
    later = iter(calls)
    assert [step for step in WAY if step not in later] == []
    assert len({file for file, _ in WAY}) == 8
