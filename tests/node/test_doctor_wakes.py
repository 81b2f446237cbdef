"""Doctor's check of each session's wake path, with each part of the path broken on purpose."""

from contextlib import ExitStack

import trio

from tests.sim.machine import origin
from tests.sim.simulation import simulated


class Client:
    """A session whose parts can be left out."""

    def __init__(self, machine, name, client="claude"):
        self.machine, self.node = machine, machine.node
        self.pid = machine.sim.random.randrange(1, 2**22)
        self.origin = origin(self.pid, client=client, folder=f"/src/{name}".encode())
        self.woken = []
        self.pipe = ExitStack()

    async def open(self, *, hooks=True, bell=True):
        self.machine.processes.live.add(self.pid)
        if bell:
            self.machine.bells.rings[self.pid] = 0
        await self.node.sessions.report(self.origin, "idle" if hooks else None)
        self.pipe.enter_context(self.node.wakers.turn_ended.watch(self.pid))
        return self

    async def wait(self, stay=True):
        self.woken.append(await self.node.wakers.wait(self.origin, None, stay=stay))

    async def answer_bell(self):
        while not self.machine.bells.rings[self.pid]:  # noqa: ASYNC110
            await trio.sleep(0.7)
        await self.wait(stay=False)


async def verdicts(machine):
    return [(check.ok, f"{check.detail} {check.cure}") for check in await machine.wake_checks()]


@simulated
async def test_a_waiter_or_an_answered_bell_passes_and_starts_no_turn(sim):
    (a,) = await sim.mesh("a")
    waiting, ringing = await Client(a, "api").open(), await Client(a, "web").open()
    sim.nursery.start_soon(waiting.wait)
    sim.nursery.start_soon(ringing.answer_bell)
    await sim.settle()
    assert await verdicts(a) == [(True, "api can be woken. None"), (True, "web can be woken. None")]
    await sim.settle()
    assert (waiting.woken, ringing.woken) == ([], [False])


@simulated
async def test_a_bell_that_goes_unanswered_fails(sim):
    (a,) = await sim.mesh("a")
    await Client(a, "api").open()
    ((ok, words),) = await verdicts(a)
    assert (ok, "bell goes unanswered" in words, "Prompt the session" in words) == (False, True, True)


@simulated
async def test_a_session_whose_hooks_never_ran_fails(sim):
    (a,) = await sim.mesh("a")
    await Client(a, "api").open(hooks=False, bell=False)
    ((ok, words),) = await verdicts(a)
    assert (ok, "none of its hooks has run" in words, "meshnode connect claude" in words) == (False, True, True)


@simulated
async def test_a_session_that_has_lost_its_tools_fails(sim):
    (a,) = await sim.mesh("a")
    client = await Client(a, "api").open()
    sim.nursery.start_soon(client.wait)
    client.pipe.close()
    ((ok, words),) = await verdicts(a)
    assert (ok, "tools are not connected" in words, "/mcp" in words) == (False, True, True)


@simulated
async def test_sessions_that_are_not_meant_to_be_woken_are_no_fault(sim):
    (a,) = await sim.mesh("a")
    await Client(a, "api", client="mcp").open(hooks=False, bell=False)
    await Client(a, "job").open(bell=False)
    a.processes.live.remove((await Client(a, "ended").open()).pid)
    (plain_ok, plain), (one_off_ok, one_off) = await verdicts(a)
    assert (plain_ok, "when it calls `inbox`" in plain) == (True, True)
    assert (one_off_ok, "one-off" in one_off) == (True, True)
