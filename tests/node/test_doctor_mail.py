"""Doctor's notes on mail that nobody has read."""

from meshnode.core import limits
from tests.node.test_sessions import use_up_turns
from tests.sim.by_hand import announce
from tests.sim.simulation import simulated


async def notes(machine, name):
    checks = await machine.mail_checks()
    assert all(check.ok and check.cure for check in checks)
    return [f"{check.detail} {check.cure}" for check in checks if check.name == name]


@simulated
async def test_the_turn_limit_is_named_on_both_machines_until_the_cure_is_taken(sim):
    a, b, session = await use_up_turns(sim)
    await a.send("api@b", by="web")
    (there,), (here,) = await notes(b, "held"), await notes(a, "sent")
    assert f"api has 1 message held for you, since the two are at their limit of {limits.TURNS_PER_HOUR}" in there
    assert "Held on b" in here
    assert "run `meshnode doctor` on b" in here
    await b.call("approve")
    assert await session.wait(5)
    await b.read("api")
    await sim.settle()
    assert (await notes(b, "held"), await notes(a, "sent")) == ([], [])


@simulated
async def test_mail_for_a_closed_mailbox_points_to_the_session_that_has_its_folder(sim):
    (a,) = await sim.mesh("a")
    first = await a.open_session("api")
    a.processes.live.remove(first.record.pid)
    await a.node.sessions.sweep()
    await a.send("api@a")
    assert "api has 1 unread message, and no open session. Open one" in (await notes(a, "unread"))[0]
    await a.open_session("api-2")
    assert "The session in its folder is api-2" in (await notes(a, "unread"))[0]


@simulated
async def test_mail_that_wakes_nobody_is_named_at_its_session_until_it_is_read(sim):
    (a,) = await sim.mesh("a")
    await a.open_session("api")
    await a.send("api@a")
    assert await notes(a, "unread") == []
    await a.send("api@a", "thanks", quiet=True)
    (note,) = await notes(a, "unread")
    assert note.startswith("api has 1 unread message of the kind that wakes nobody")
    await a.read("api")
    assert await notes(a, "unread") == []


@simulated
async def test_quiet_mail_is_not_said_to_wake_nobody_where_the_first_release_would_wake(sim):
    a, b = await sim.mesh("a", "b")
    await b.open_session("api")
    announce(b, agent="api", state="idle", wakeable=True, client="claude")
    await sim.settle()
    summary = (await a.sent(await a.send("api@b", "thanks", quiet=True)))["summary"]
    assert summary.endswith("Its session will be woken.")
