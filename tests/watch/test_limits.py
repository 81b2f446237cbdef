import pytest

from meshnode.core import limits
from meshnode.store import history
from tests.sim.simulation import simulated


@pytest.mark.limit("JOURNEY_STEPS")
@simulated
async def test_the_oldest_steps_make_room(sim):
    (a,) = await sim.mesh("a")

    def travel(db):
        for number in range(limits.JOURNEY_STEPS + 2 * limits.BATCH_ITEMS):
            history.add_step(db, number.to_bytes(16), history.Step(1.0, "relayed", a.identity.key))
        return history.steps_of(db, bytes(16)), history.steps_of(db, number.to_bytes(16))

    oldest, newest = await a.node.world.database.run(travel)
    assert (len(oldest), len(newest)) == (0, 1)
    assert limits.JOURNEY_STEPS <= a.count("journeys") < limits.JOURNEY_STEPS + limits.BATCH_ITEMS


@pytest.mark.limit("WATCHED", "HEADLINE_CHARACTERS")
@simulated
async def test_a_view_stays_small_whatever_waits(sim):
    a, b = await sim.mesh("a", "b")
    for number in range(limits.WATCHED + 2):
        await a.send("human@b", f"{number} " + "x" * 5000)
    await b.stop()
    await sim.settle()
    view = await a.call("overview")
    assert len(view["messages"]) == len(view["stuck"]) == limits.WATCHED
    assert view["messages"][0]["first_line"] == f"{number} ".ljust(limits.HEADLINE_CHARACTERS, "x")
