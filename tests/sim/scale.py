"""What a mesh costs as it grows: its links, and the bytes that real nodes send when idle and when something changes."""

from collections import Counter

import trio

from meshnode.core import limits
from meshnode.core.membership import admit, found
from meshnode.store import machines
from tests.sim.machine import Machine
from tests.sim.simulation import simulate

IDLE_MINUTES = 5
SETTLING = 10  # seconds, within which all of an event's traffic falls


class Meter:
    """The bytes that each machine has sent and received."""

    def __init__(self, wires):
        self.by_machine = Counter()
        self.writes = 0
        wires.meter = self._count

    def _count(self, source, target, size):
        self.by_machine[source] += size
        self.by_machine[target] += size
        self.writes += 1

    @property
    def in_all(self):
        return self.by_machine.total() // 2

    @property
    def busiest(self):
        return max(self.by_machine.values())


def measure(size):
    return simulate(size, lambda sim: _measure(sim, size))


async def _measure(sim, size):
    async def traffic_of(event):
        meter = Meter(sim.wires)
        await event
        await trio.sleep(SETTLING)
        return {"in_all": meter.in_all, "busiest": meter.busiest}

    sim.multicast = True
    founder, absentee, *others = _admitted_while_off(sim, size - 1)
    figures = {"all_start": await traffic_of(_start_together(sim.machines))}
    await absentee.stop()
    await sim.settle(SETTLING)
    newcomer = await sim.machine("newcomer")
    figures["join"] = await traffic_of(newcomer.join(founder))
    figures["return"] = await traffic_of(absentee.start())

    links = [len(machine.node.links.all()) for machine in sim.machines]
    assert links == [size - 1] * size, f"the mesh is not whole: {links}"
    await sim.settle(limits.PROBE_IDLE)
    idle = Meter(sim.wires)
    await sim.settle(IDLE_MINUTES * limits.MINUTE)
    figures |= {
        "links": sum(links) // 2,
        "idle_bytes": idle.by_machine.total() / size / IDLE_MINUTES,
        "idle_packets": 2 * idle.writes / size / IDLE_MINUTES,
    }

    figures["message"] = await traffic_of(founder.send("human@newcomer", "x" * limits.KIB))
    figures["new_agent"] = await traffic_of(founder.read("api"))
    figures["removal"] = await traffic_of(founder.remove(others[0]))
    assert all(len(machine.members()) == size - 1 for machine in (founder, absentee, newcomer, *others[1:]))
    return figures


def _admitted_while_off(sim, count):
    """The same records as that many joins would leave, for a small part of the work."""
    sim.machines += [Machine(sim, f"m{n}", f"m{n}") for n in range(count)]
    founder, *others = sim.machines
    genesis = found(founder.identity, founder.name, sim.random.randbytes(16))
    admissions = [admit(founder.identity, genesis.id, each.identity.card(each.name), "full") for each in others]
    secret = sim.random.randbytes(32)
    for machine in sim.machines:
        with machine.db:
            machines.replace_mesh(machine.db, [genesis, *admissions], secret)
    return sim.machines


async def _start_together(machines):
    async with trio.open_nursery() as nursery:
        for machine in machines:
            nursery.start_soon(machine.start)


_EVENTS = {
    "message": "A message of 1 KiB",
    "new_agent": "An agent appears",
    "join": "A machine joins",
    "removal": "A machine is removed",
    "return": "A machine returns, having missed a join",
    "all_start": "All start at once",
}


def table(by_size):
    """In Markdown, as docs/measurements.md has it."""
    columns = by_size.values()
    rows = [
        ["Machines", *map(str, by_size)],
        ["---"] * (len(by_size) + 1),
        ["Links", *(f"{each['links']:,}" for each in columns)],
        ["Idle: packets a minute at one machine", *(f"{each['idle_packets']:.0f}" for each in columns)],
        ["Idle: kB a minute at one machine", *(_kilobytes(each["idle_bytes"]) for each in columns)],
    ]
    for event, words in _EVENTS.items():
        cells = (f"{_kilobytes(each[event]['in_all'])} ({_kilobytes(each[event]['busiest'])})" for each in columns)
        rows.append([words, *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _kilobytes(size):
    return f"{size / 1000:,.{1 if size < 10_000 else 0}f}"
