from contextlib import nullcontext
from dataclasses import replace

import pytest
import trio

from meshnode import Refused
from meshnode.core import limits
from tests.sim.simulation import simulated
from tests.support.refusals import refused


async def use(machine, code):
    await machine.node.joiner.join(code, machine.name)


@simulated
async def test_an_invite_works_once(sim):
    a, b, c = [await sim.machine(name) for name in "abc"]
    code = await a.invite()
    await use(b, code)
    await use(b, code)
    with refused("invite_spent", "already been used"):
        await use(c, code)
    assert (a.members(), c.members()) == ({"a", "b"}, {"c"})


@pytest.mark.limit("INVITE_LIFETIME")
@simulated
async def test_an_invite_lasts_24_hours_by_the_inviters_clock(sim):
    a, b, c = [await sim.machine(name) for name in "abc"]
    first, second = await a.invite(), await a.invite()
    b.clock.error = 365 * limits.DAY
    await a.hibernate(23.9 * limits.HOUR)
    await use(b, first)
    await a.hibernate(0.1 * limits.HOUR)
    with refused("invite_expired"):
        await use(c, second)


@simulated
async def test_a_wrong_secret_or_pin_admits_nobody(sim):
    a, b = await sim.machine("a"), await sim.machine("b")
    code = await a.invite()
    with refused("invite_unknown"):
        await use(b, replace(code, secret=bytes(16)))
    with refused("unreachable", "another machine answered"):
        await use(b, replace(code, pin=bytes(32)))
    with refused("own_invite"):
        await use(a, code)


@simulated
async def test_of_machines_that_race_for_an_invite_one_joins(sim):
    a, *racers = [await sim.machine(name) for name in "abcde"]
    code, outcomes = await a.invite(), []

    async def race(machine):
        try:
            await use(machine, code)
        except Refused as refusal:
            outcomes.append(refusal.code)

    async with trio.open_nursery() as nursery:
        for racer in racers:
            nursery.start_soon(race, racer)
    assert (outcomes, len(a.members())) == (["invite_spent"] * 3, 2)


@pytest.mark.parametrize("steps", [0, 1], ids=["before its commit", "after"])
@simulated
async def test_a_crash_of_the_inviter_at_any_step_admits_one_key(sim, steps):
    a, b, c = [await sim.machine(name) for name in "abc"]
    code, countdown = await a.invite(), iter(range(steps))
    a.on_commit = lambda _: next(countdown, None) is None and a.crash()
    with refused("no_answer"):
        await use(b, code)
    a.on_commit = lambda _: None
    await a.start()
    await use(b, code)
    with refused("invite_spent"):
        await use(c, code)
    assert a.members() == b.members() == {"a", "b"}


@simulated
async def test_a_machine_that_is_alone_joins_with_its_mail_and_its_invites_end(sim):
    a, b, c = [await sim.machine(name) for name in "abc"]
    await b.send("human@b", "a note to self")
    old_invite = await b.invite()
    await b.join(a)
    await b.restart()
    assert (b.members(), await b.texts()) == ({"a", "b"}, ["a note to self"])
    with refused("invite_unknown"):
        await use(c, old_invite)


@simulated
async def test_a_machine_that_shares_a_mesh_is_told_and_loses_nothing(sim):
    _, b = await sim.mesh("a", "b")
    with refused("already_in_mesh", "shares a mesh with a"):
        await b.join(await sim.machine("other"))
    assert b.members() == {"a", "b"}


@simulated
async def test_a_name_is_made_unique_at_joining(sim):
    a, *_ = await sim.mesh("laptop", "laptop", "laptop")
    assert a.members() == {"laptop", "laptop-2", "laptop-3"}


@simulated
async def test_twins_that_were_admitted_apart_are_told_apart(sim):
    a, b = await sim.mesh("a", "b")
    await b.stop()
    first, second = await sim.machine("twin"), await sim.machine("twin")
    await first.join(a)
    await a.stop()
    await b.start()
    await second.join(b)
    await a.start()
    await sim.settle()
    with refused("ambiguous_machine"):
        await a.send("human@twin")
    await a.send(f"human@twin-{second.key[:4].hex()}", "for the second")
    assert (await first.texts(), await second.texts()) == ([], ["for the second"])


@simulated
async def test_a_newcomer_shows_its_own_chain_to_a_member_that_was_off(sim):
    a, b = await sim.mesh("a", "b")
    await b.stop()
    c = await sim.machine("c")
    await c.join(a)
    await sim.settle()
    await a.stop()
    await b.start()
    await sim.settle(limits.RETRY_LONGEST)
    assert (await c.send("human@b"))["state"] == "delivered"


@simulated
async def test_a_limited_member_sends_and_relays_but_neither_invites_nor_removes(sim):
    a, b = await sim.mesh("a", "b")
    guest = await sim.machine("teammate")
    await guest.join(a, "limited")
    await sim.settle()
    await guest.send("human@a")
    assert (await a.read())[0]["role"] == "limited"
    await b.stop()
    assert (await a.send("human@b"))["relays"] == ["teammate"]
    with refused("limited_member"):
        await guest.invite()
    with refused("limited_member"):
        await guest.remove(a)


@simulated
async def test_an_invite_from_our_own_mesh_succeeds_only_once_the_inviter_has_confirmed_us(sim):
    a, b = await sim.mesh("a", "b")
    for removed in (False, True):
        await b.stop()
        sim.cut(a, b)
        a.host.move_to(f"elsewhere:{int(removed)}")
        if removed:
            await a.remove(b)
        code = await a.invite()
        await b.start()
        with refused("unreachable"):
            await use(b, code)
        sim.wires.unblock_all()
        with refused("removed") if removed else nullcontext():
            await use(b, code)
            assert b.node.links.to(a.key)
