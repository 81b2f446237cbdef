"""One history: people use a mesh while faults hit it, then the faults stop and all must come right."""

import hashlib
import itertools

import trio

from meshnode.core import limits
from tests.sim.bad_relays import BadRelays
from tests.sim.faults import Faults
from tests.sim.oracle import Oracle
from tests.sim.owners import Owners
from tests.sim.simulation import simulate
from tests.sim.users import Users

SIZES = (2, 2, 3, 3, 3, 3, 3, 3, 4, 4, 4, 6)  # it takes six to have a fourth relay to choose
STEPS = 22
DOZEN_SHARE, DOZEN_STEPS = 0.01, 75
OWNERS_SHARE = 0.2  # of histories, in which owners use their controls and there is a guest
PAUSES = (0, 0, 0.001, 0.003, 0.01, 0.1, 1, 3, 10)
CALM = 2 * limits.PROBE_IDLE + limits.RETRY_LONGEST  # for the slowest timer to mend what a fault has left
ROUND = 5  # for all that can happen on a healthy network


class History:
    def __init__(self, sim):
        self.sim = sim
        self.random = sim.random
        self.trace = []
        self.apart = []  # two machines that are never on together
        self.oracle = Oracle(sim, self.note)
        self.users, self.faults, self.bad_relays = Users(self), Faults(self), BadRelays(self)
        self.owners = Owners(self)
        self._traffic = hashlib.sha256()
        sim.multicast = True
        sim.wires.meter = lambda *write: self._traffic.update(repr((trio.current_time(), write)).encode())

    def note(self, words):
        self.trace.append(f"{trio.current_time():12.3f}  {words}")

    @property
    def fingerprint(self):
        """Of the trace, and of the time, ends and size of every write to the network."""
        return hashlib.sha256(self._traffic.digest() + "".join(self.trace).encode()).hexdigest()

    async def found_mesh(self, size):
        machines = await self.sim.mesh(*(f"m{n}" for n in range(size)))
        for machine in machines:
            self.watch(machine)
        return machines

    def watch(self, machine):
        def on_commit(moment):
            if moment == "after":
                self.oracle.committed(machine)
                self.bad_relays.remember(machine)
            self.faults.burn_fuse(machine, moment)

        machine.on_commit = on_commit

    async def at_random(self):
        random, dozen = self.random, self.random.random() < DOZEN_SHARE
        machines = await self.found_mesh(12 if dozen else random.choice(SIZES))
        if not dozen and random.random() < OWNERS_SHARE:
            await self.owners.begin()
        elif len(machines) > 2 and not dozen and random.random() < 0.25:
            self.apart = machines[:2]
        for absent in self.apart[:1] or random.sample(machines, random.randrange(2)):
            await self.faults.stop_node(absent)
        actions = self._choose_actions()
        for step in range(DOZEN_STEPS if dozen else STEPS):
            await random.choice(actions)(random.choice(self.sim.machines))
            await trio.sleep(random.choice(PAUSES))
            if dozen and step % 15 == 14:
                await self.faults.let_days_pass(None, least=4)

    def _choose_actions(self):
        """Each history has only some of the faults, and so goes deeper into those than a mix of all would."""
        users, faults = self.users, self.faults
        troubles = faults.passing()
        if self.owners.host:
            chosen = [action for each in troubles if self.random.random() < 0.3 for action in each]
            return [
                *self.owners.actions(),
                users.cancel,
                users.send_again,
                faults.stop_node,
                *[faults.start_any] * 3,
                *chosen,
            ]
        if not self.apart:  # these lose data or members, and mail between machines apart has only its relays
            troubles += [[users.join], [users.remove], [faults.back_up_or_restore] * 2, [self.bad_relays.misbehave]]
        chosen = [action for each in troubles if self.random.random() < 0.4 for action in each]
        ordinary = [*[users.send] * 6, *[users.read] * 2, *[users.cancel] * 2, *[faults.start_any] * 2]
        return [*ordinary, users.send_again, faults.stop_node, *chosen]

    async def recover(self):
        self.note("the faults stop")
        await self.faults.stop()
        await self._let_all_meet(first=CALM)
        if self.bad_relays.exist:
            self.bad_relays.repeat_everything()
            await self._let_all_meet(first=ROUND)
        self.oracle.at_rest(lambda *two: self._accept_each_other(*two) or self.owners.are_paired(*two))
        self._check_membership()
        if not (
            self.oracle.removed or self.bad_relays.exist or self.faults.has_restored or self.owners.has_lost_its_guest()
        ):
            for machine in self.sim.machines:
                left = {table: machine.count(table) for table in ("custody", "slots", "slips", "unacknowledged")}
                assert not any(left.values()), f"{machine.name} is left with {left}"

        self.note("a lifetime passes")
        await self.sim.skip(limits.LIFETIME)
        for machine in self.apart:
            if not machine.node:
                await self.faults.start(machine)
                await self.sim.skip(limits.LIFETIME)
                break
        await self.users.read_everything()
        self.oracle.at_the_end()

    async def _let_all_meet(self, first):
        """A message, a cancellation and their receipts may each need a round of their own."""
        for machine in self.sim.machines:
            await self.faults.start(machine)
        for turn in range(7 if self.apart else 2):
            if self.apart:
                await self.faults.start(self.apart[turn % 2])
            await trio.sleep(ROUND if turn else first)
            await self.owners.relent()
            await self.users.read_everything()
            await trio.sleep(ROUND)

    def _check_membership(self):
        for one, other in itertools.permutations(self.sim.machines, 2):
            if self._accept_each_other(one, other):
                assert one.known_members() == other.known_members(), f"{one.name} and {other.name} disagree"
            shut_out = {one.key, other.key} <= one.known_members() and other.key in other.known_members()
            if shut_out and one.key in other.last_node.members.now.removals:
                assert one.count("disputes"), f"{other.name} has removed {one.name}, which raises no alarm"

    def _accept_each_other(self, one, other):
        return {one.key, other.key} <= one.known_members() & other.known_members()


def run_history(seed, story=History.at_random):
    """A broken promise raises, with the trace and the way to replay it."""
    histories = []

    async def run(sim):
        histories.append(history := History(sim))
        await story(history)
        await history.recover()
        return history

    try:
        return simulate(seed, run)
    except Exception as error:
        replay = [f"To replay: scripts/simulate --first-seed {seed} --count 1"] if story is History.at_random else []
        error.add_note("\n".join([*histories[0].trace, *replay]))
        raise
