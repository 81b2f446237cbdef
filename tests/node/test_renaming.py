"""An agent that gives itself another name."""

from tests.sim.machine import origin
from tests.sim.simulation import simulated
from tests.support.refusals import refused


async def open_in(machine, pid, folder):
    machine.processes.live.add(pid)
    return (await machine.node.sessions.open(origin(pid, folder=folder))).mailbox


def agents(machine):
    return {each["address"]: each for each in machine.caller("human").peers()["agents"]}


@simulated
async def test_its_mail_history_replies_and_description_follow_it(sim):
    a, b = await sim.mesh("a", "b")
    await a.open_session("api")
    first = await b.send("api@a", "read before")
    await a.read("api")
    question = await a.send("human@b", "asked before", by="api")
    await b.send("api@a", "unread before")
    await a.caller("api").describe(None, "knows orders")
    await a.caller("api").describe(" Orders ", None)
    await a.restart()
    await sim.settle()
    await b.send("api@a", "to the old name")
    await b.send(None, "an answer", reply_to=question["id"])
    await b.send("orders", "to the new name")
    assert await a.texts("orders") == ["unread before", "to the old name", "an answer", "to the new name"]
    assert (await a.thread("orders", first["id"], 1000))["messages"][0]["text"] == "read before"
    assert ("api@a" in agents(b), agents(b)["orders@a"]["about"]) == (False, "knows orders")
    assert a.count("set_aside") == 0


@simulated
async def test_it_is_still_woken_also_for_mail_that_it_had_taken_and_was_not_shown(sim):
    (a,) = await sim.mesh("a")
    session = await a.open_session("api")
    a.node.wakers.tools_listed(session.record.pid)
    await a.send("api@a")
    await (caller := a.caller("api")).read(1000, 0)
    woken = sim.begin(a.node.wakers.wait, origin(session.record.pid, folder=b"/"), None, stay=True)
    await sim.settle()
    await a.caller("api").describe("orders", None)
    await sim.settle()
    assert not woken
    await caller.settle(shown=False)
    await sim.settle()
    assert woken == [True]


@simulated
async def test_the_name_outlives_its_session_and_the_old_one_goes_to_no_namesake(sim):
    (a,) = await sim.mesh("a")
    await a.caller(await open_in(a, 1, b"/src/api")).describe("orders", None)
    assert [await open_in(a, 2, b"/src/api"), await open_in(a, 3, b"/other/api")] == ["api-2", "api-3"]
    a.processes.live.clear()
    assert await open_in(a, 4, b"/src/api") == "orders"
    for taken in ("api", "orders", "human"):
        with refused("name_taken"):
            await a.caller("api-2").describe(taken, None)
    with refused("name_fixed"):
        await a.caller("human").describe("boss", None)
    await a.caller("orders").describe("api", None)
    await a.send("orders@a")
    assert await a.texts("api") == ["hello"]


@simulated
async def test_its_claims_stay_its_own_and_end_with_its_session(sim):
    shelf, a = await sim.mesh("shelf", "a")
    await a.open_session("api")
    await a.claim("api", "db@shelf")
    await a.caller("api").describe("orders", None)
    assert (await a.claim("orders", "db@shelf"))["state"] == "granted"
    a.processes.live.clear()
    await sim.settle()
    assert shelf.count("claims") == 0
