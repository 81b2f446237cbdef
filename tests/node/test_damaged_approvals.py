"""Mail that waits for the owner has a row in two tables, and either may be damaged."""

from tests.sim.simulation import simulated


async def one_waiting_and_damaged(sim, damage):
    a, b = await sim.mesh("a", "b")
    a.prefer(approve_outgoing=True)
    await a.restart()
    message = await a.send("human@b", by="api")
    await a.stop()
    a.db.execute(damage)
    await a.start(check_rows=True)
    await sim.settle()
    return a, b, message


@simulated
async def test_with_its_envelope_lost_its_sender_is_told_and_it_never_leaves(sim):
    a, b, message = await one_waiting_and_damaged(sim, "UPDATE unapproved SET signature = zeroblob(64)")
    now = await a.sent(message)
    assert (now["state"], now["reason"], b.count("inbox")) == ("refused", "damaged_here", 0)
    (notice,) = await a.texts("api")
    assert message["id"] in notice
    assert not [text for text in await a.texts() if "meshnode held" in text]


@simulated
async def test_with_its_record_lost_its_envelope_does_not_wait_for_ever(sim):
    a, b, _ = await one_waiting_and_damaged(sim, "UPDATE sent SET stamp = x'00'")
    assert (a.count("sent"), a.count("unapproved"), b.count("inbox")) == (0, 0, 0)
