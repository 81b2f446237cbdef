"""What is refused, and by which name."""

import pytest

from meshnode.core import envelopes
from meshnode.core.envelopes import Envelope, Part
from meshnode.core.identity import Signed
from meshnode.core.membership import admit
from meshnode.core.receipts import Verdict, write_receipt
from meshnode.core.wire import decode, encode
from meshnode.net import handshake
from meshnode.net.frames import Challenge, Deliver, FrameStream, Hello, Ping, Release, Slips, Welcome
from tests.sim.by_hand import card_of, deliver, envelope, knock, verdict_on
from tests.sim.simulation import simulated
from tests.support.refusals import refused


@simulated
async def test_a_forged_envelope(sim):
    a, b, forger = await sim.mesh("a", "b", "forger")
    claimed = decode(Envelope, envelope(a, card_of(b)).body)
    assert await deliver(forger, b, forger.identity.sign(claimed)) == "bad_signature"
    assert "refused an envelope brought by forger: bad_signature" in sim.warnings
    assert await b.read() == []


@simulated
async def test_an_altered_envelope_which_does_not_spoil_the_true_one(sim):
    a, b, relay = await sim.mesh("a", "b", "relay")
    true = envelope(a, card_of(b))
    for change in ({"sealed": b"other"}, {"cancels": True}, {"stamp": b"t" * 16}):
        altered = Signed(body=encode(decode(Envelope, true.body).model_copy(update=change)), signature=true.signature)
        assert await deliver(relay, b, altered) == "bad_signature"
    assert await deliver(relay, b, true) is None
    assert await b.texts() == ["hello"]


@simulated
async def test_a_replayed_envelope_also_after_a_restart(sim):
    a, b, relay = await sim.mesh("a", "b", "relay")
    true = envelope(a, card_of(b))
    await deliver(relay, b, true)
    assert await b.texts() == ["hello"]
    await b.restart()
    await sim.settle()
    assert await deliver(relay, b, true) == "duplicate"
    assert await b.read() == []


@simulated
async def test_an_envelope_for_another_machine_or_from_an_outsider(sim):
    a, b, c = await sim.mesh("a", "b", "c")
    assert await deliver(a, b, envelope(a, card_of(c))) == "wrong_recipient"
    assert await deliver(a, b, envelope(await sim.machine("outsider"), card_of(b))) == "not_a_member"


@simulated
async def test_a_sealed_letter_that_a_relay_signs_as_its_own(sim):
    a, b, relay = await sim.mesh("a", "b", "relay")
    stolen = decode(Envelope, envelope(a, card_of(b)).body).model_copy(update={"sender": relay.key})
    await deliver(relay, b, relay.identity.sign(stolen))
    assert (verdict_on(b), await b.read()) == (("refused", "malformed"), [])


@simulated
async def test_a_letter_in_the_name_of_the_postmaster(sim):
    a, b = await sim.mesh("a", "b")
    await deliver(a, b, envelope(a, card_of(b), from_agent="postmaster"))
    assert (verdict_on(b), await b.read()) == (("refused", "malformed"), [])


@simulated
async def test_a_receipt_or_a_release_by_a_third_machine_purges_nothing(sim):
    a, b, relay, third = await sim.mesh("a", "b", "relay", "third")
    await b.stop()
    message = await a.send("human@b")
    sent_id = bytes.fromhex(message["id"])
    receipt = write_receipt(third.identity, card_of(a), [Verdict(id=sent_id, revision=9, state="read")])
    for target in (a, relay):
        await third.node.routes.ask(target.key, Slips(slips=[receipt]))
        await third.node.routes.ask(target.key, Release(ids=[sent_id]))
    with refused("out_of_turn"):  # passed through the sender, it would look like the sender's own
        await third.node.links.to(a.key).ask(Release(ids=[sent_id]).pack(), onward_to=relay.key)
    await sim.settle()
    assert (await a.state(message), a.count("custody"), relay.carried()) == ("relayed", 1, 1)


@simulated
async def test_a_letter_that_needs_a_newer_release_is_kept_until_there_is_one(sim, monkeypatch):
    a, b = await sim.mesh("a", "b")
    await deliver(a, b, envelope(a, card_of(b), needs=["burn_after_reading"]))
    await b.restart()
    assert (verdict_on(b), await b.read()) == (("held", "needs_upgrade"), [])

    monkeypatch.setattr(envelopes, "FEATURES", frozenset({"burn_after_reading"}))
    await b.restart()
    assert await b.texts() == ["hello"]


@simulated
async def test_a_part_of_an_unknown_kind_is_kept_and_the_text_is_shown(sim):
    a, b = await sim.mesh("a", "b")
    parts = [Part(kind="picture", pixels=b"abc"), Part(kind="text", text="look")]
    await deliver(a, b, envelope(a, card_of(b), parts=parts))
    assert await b.texts() == ["look"]
    assert b"abc" in b.db.execute("SELECT other_parts FROM inbox").fetchone()[0]


@pytest.mark.parametrize(
    ("claims", "reason"), [({}, "stranger"), ({"principal": "guest"}, "stranger"), ({"mesh": b"x"}, "other_mesh")]
)
@simulated
async def test_a_strangers_link(sim, claims, reason):
    a, stranger = await sim.machine("a"), await sim.machine("stranger")
    own_admission = admit(stranger.identity, a.node.members.now.id, stranger.identity.card("stranger"), "full")
    with refused(reason):
        await knock(stranger, a, records=[own_admission.signed], **claims)
    assert (sim.warnings, a.count("records")) == ([f"refused a connection: {reason}"], 1)


@simulated
async def test_a_members_proof_that_is_replayed_or_was_made_for_another_listener(sim):
    a, b = await sim.mesh("a", "b")
    _, proof = await knock(b, a)
    frames = FrameStream((await b.host.dial(a.endpoint)).stream)
    await handshake.expect(frames, Challenge)
    await frames.send(Hello(proof=proof))
    with refused("bad_proof"):
        await handshake.expect(frames, Welcome)
    with refused("bad_proof"):
        await knock(b, a, tls_key=b"a key in the middle")


@simulated
async def test_a_joiner_that_sends_a_members_frame(sim):
    a, joiner = await sim.machine("a"), await sim.machine("joiner")
    frames, _ = await knock(joiner, a, principal="joiner", mesh=b"", listener=b"")
    await frames.send(Ping())
    with refused("out_of_turn"):
        await handshake.expect(frames, Welcome)


@simulated
async def test_only_the_machine_that_was_asked_can_answer(sim):
    a, _, third = await sim.mesh("a", "b", "third")
    question = bytes.fromhex((await a.send("human@b"))["id"])
    await deliver(third, a, envelope(third, card_of(a), reply_to=question))
    assert [message["reply_to"] for message in await a.read()] == [None]


@simulated
async def test_a_fault_in_serving_one_request_does_not_end_the_node(sim):
    a, b = await sim.mesh("a", "b")
    servers = b.node.dispatcher.requests
    working = servers.pop(Deliver)
    message = await a.send("human@b")
    assert {error.splitlines()[0] for error in sim.errors} == {"a request failed"}
    sim.errors.clear()
    servers[Deliver] = working
    await sim.settle()
    assert await a.state(message) == "delivered"
