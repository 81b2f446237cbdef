"""What one member can ask of another on a link."""

import anyio
import cbor2
import pytest
import trio

from meshnode import Refused
from meshnode.core import limits, membership
from meshnode.core.envelopes import Parcel, Part
from meshnode.core.rosters import Presence
from meshnode.net.frames import Answer, Enquiry, News, Ping, Pong, Records, framed, record_frames
from meshnode.net.link import Link
from tests.fuzz.targets import signed_as
from tests.sim.by_hand import card_of, deliver, envelope, knock, never_answer, verdict_on
from tests.sim.machine import new_identity
from tests.sim.simulation import simulated
from tests.support.refusals import refused


async def link_by_hand(member, target):
    frames, _ = await knock(member, target)
    await frames.send(Records())
    return frames


async def still_answers(frames):
    try:
        await frames.send(Ping())
        while not isinstance(await frames.receive(), Pong):
            pass
    except anyio.EndOfStream:
        return False
    return True


async def target_and_stopped_member(sim):
    target, member = await sim.mesh("target", "member")
    await member.stop()
    member.host._down = False
    return target, member


def padded(size, make, length=len):
    """What `make` gives for the padding that brings it to that size."""
    near = size - 1000
    return make(bytes(near + size - length(make(bytes(near)))))


def records_by(author, mesh, count, padding=0):
    """Of a kind that no release knows."""
    fields = {"kind": "later", "author": author.key, "mesh": mesh, "padding": bytes(padding)}
    return [signed_as("record", cbor2.dumps(fields | {"n": number}), author) for number in range(count)]


@pytest.mark.limit("FRAME_BYTES")
@pytest.mark.parametrize("past", [0, 1])
@simulated
async def test_a_frame(sim, past):
    target, member = await target_and_stopped_member(sim)
    frames = await link_by_hand(member, target)
    body = padded(limits.FRAME_BYTES + past, lambda padding: cbor2.dumps({"kind": "later", "padding": padding}))
    await frames.stream.send(len(body).to_bytes(4) + body)
    assert await still_answers(frames) == (not past)


@pytest.mark.limit("ENVELOPE_BYTES")
@pytest.mark.parametrize(("past", "declined"), [(0, None), (1, "too_large")])
@simulated
async def test_an_envelope(sim, past, declined):
    a, b = await sim.mesh("a", "b")

    def with_a_part_of(padding):
        return envelope(a, card_of(b), parts=[Part(kind="later", padding=padding)])

    signed = padded(limits.ENVELOPE_BYTES + past, with_a_part_of, lambda each: len(each.body))
    assert (len(signed.body), await deliver(a, b, signed)) == (limits.ENVELOPE_BYTES + past, declined)


@pytest.mark.limit("TEXT_BYTES")
@pytest.mark.parametrize(("past", "verdict"), [(0, ("delivered", None)), (1, ("refused", "text_too_long"))])
@simulated
async def test_a_text_from_a_sender_that_ignores_the_limit(sim, past, verdict):
    a, b = await sim.mesh("a", "b")
    await deliver(a, b, envelope(a, card_of(b), parts=[Part(kind="text", text="x" * (limits.TEXT_BYTES + past))]))
    assert verdict_on(b) == verdict


@pytest.mark.limit("BATCH_ITEMS")
@simulated
async def test_a_batch(sim):
    a, b = await sim.mesh("a", "b")
    stamps = [sim.random.randbytes(16) for _ in range(limits.BATCH_ITEMS + 1)]
    parcels = [Parcel(envelope=envelope(a, card_of(b), stamp), remaining=60).model_dump() for stamp in stamps]
    link = a.node.links.to(b.key)
    with refused("malformed"):
        await link.ask(cbor2.dumps({"kind": "deliver", "parcels": parcels}))
    assert b.count("inbox") == 0
    await link.ask(cbor2.dumps({"kind": "deliver", "parcels": parcels[1:]}))
    assert b.count("inbox") == limits.BATCH_ITEMS


@pytest.mark.limit("BATCH_BYTES")
@simulated
async def test_a_backlog_goes_in_batches_that_end_at_a_size(sim):
    a, b = await sim.mesh("a", "b")
    await b.stop()
    text, writes = "x" * (limits.BATCH_BYTES // 4), []
    for _ in range(9):
        await a.send("human@b", text)
    sim.wires.tap = lambda data: writes.append(len(data) // len(text))
    await b.start()
    await sim.settle()
    assert (max(writes), b.count("inbox")) == (4, 9)


@pytest.mark.limit("ASKS_PER_LINK", "ANSWER_TIMEOUT")
@simulated
async def test_requests_that_hang_are_bounded_and_delay_no_other_member(sim):
    target, noisy, quiet = await sim.mesh("target", "noisy", "quiet")
    start, endings = trio.current_time(), []

    never_answer(target, "enquiry")

    async def ask():
        try:
            await noisy.node.routes.ask(target.key, Enquiry())
        except Refused as refusal:
            endings.append((refusal.code, round(trio.current_time() - start)))

    async with trio.open_nursery() as nursery:
        for _ in range(limits.ASKS_PER_LINK + 1):
            nursery.start_soon(ask)
        await sim.settle(1)
        assert (await quiet.send("human@target"))["state"] == "delivered"
    assert endings == [("busy", 0), *[("no_answer", limits.ANSWER_TIMEOUT)] * limits.ASKS_PER_LINK]


@pytest.mark.limit("BACKLOG_BYTES")
@simulated
async def test_what_is_queued_for_a_member_that_does_not_read(sim):
    target, member = await target_and_stopped_member(sim)
    link = Link(await link_by_hand(member, target), target.key, "member")  # it never runs, so nothing leaves
    frame = padded(limits.MIB, lambda padding: Answer(number=0, outcome=padding), lambda each: len(framed(each)))
    for _ in range(limits.BACKLOG_BYTES // limits.MIB):
        link.send(frame)
    assert link.ended is None
    link.send(Ping())
    assert link.ended == "not_reading"


@pytest.mark.limit("LINKS_PER_MACHINE")
@simulated
async def test_links_from_one_member(sim):
    target, member = await target_and_stopped_member(sim)
    links = [(await knock(member, target))[0] for _ in range(limits.LINKS_PER_MACHINE + 1)]
    assert [await still_answers(each) for each in links] == [False, *[True] * limits.LINKS_PER_MACHINE]


@pytest.mark.limit("RECORDS_AT_ONCE")
@pytest.mark.parametrize(("padding", "weight"), [(0, 1), (99 * limits.KIB, 100)])
@simulated
async def test_a_set_of_records_that_never_ends(sim, padding, weight):
    target, member = await target_and_stopped_member(sim)
    frames = await link_by_hand(member, target)
    last, *flood = records_by(member.identity, b"any", limits.RECORDS_AT_ONCE // weight + 1, padding)
    for frame in record_frames(flood):
        await frames.send(Records(records=frame.records, more=True))
    assert await still_answers(frames)
    await frames.send(Records(records=[last], more=True))
    assert not await still_answers(frames)


@pytest.mark.limit("INERT_RECORDS")
@pytest.mark.parametrize(("padding", "weight"), [(0, 1), (99 * limits.KIB, 100)])
@simulated
async def test_records_that_change_nothing(sim, padding, weight):
    target, member = await target_and_stopped_member(sim)
    frames, before = await link_by_hand(member, target), target.count("records")
    fits = limits.INERT_RECORDS // weight
    for _ in range(2):
        flood = records_by(new_identity(sim.random), target.node.members.now.id, fits + 1, padding)
        await frames.send(*record_frames(flood))
        assert await still_answers(frames)
        assert target.count("records") == before + fits


@pytest.mark.limit("RECORDS_BEHIND")
@pytest.mark.parametrize("past", [0, 1])
@simulated
async def test_a_member_that_has_missed_many_records_catches_up(sim, past):
    a, b = await sim.mesh("a", "b")
    await b.stop()
    members = a.node.members
    before, cards = (
        members.now.digest,
        (new_identity(sim.random).card(f"m{n}") for n in range(limits.RECORDS_BEHIND + past)),
    )
    await members.merge([membership.admit(a.identity, members.now.id, card, "full") for card in cards])
    assert (members.now.since(before) is None) == past
    await b.start()
    await sim.settle()
    assert len(b.members()) == 2 + limits.RECORDS_BEHIND + past


@pytest.mark.limit("ROSTER_AGENTS", "ENDPOINTS")
@pytest.mark.parametrize(("more_agents", "more_endpoints"), [(0, 0), (1, 0), (0, 1)])
@simulated
async def test_a_roster(sim, more_agents, more_endpoints):
    target, member = await target_and_stopped_member(sim)
    frames = await link_by_hand(member, target)
    roster = {
        "machine": member.key,
        "serial": 2**40,
        "agents": [Presence(agent=f"a{n}").model_dump() for n in range(limits.ROSTER_AGENTS + more_agents)],
        "endpoints": [f"host{n}:1" for n in range(limits.ENDPOINTS + more_endpoints)],
    }
    await frames.send(News(roster=signed_as("roster", cbor2.dumps(roster), member.identity)))
    await sim.settle(1)
    known = len(target.node.rosters.agents(member.key))
    assert known == (1 if more_agents or more_endpoints else limits.ROSTER_AGENTS)
