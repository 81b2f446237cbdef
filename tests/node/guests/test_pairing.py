"""How a guest gets in, and out again."""

from dataclasses import replace

import pytest

from meshnode.core import limits
from meshnode.core.sharing import commitment_to, link_of, parse_link
from meshnode.net import handshake
from meshnode.net.frames import Knock, Offer, Reveal, Welcome
from tests.sim.by_hand import knock
from tests.sim.simulation import simulated
from tests.support.refusals import refused


async def host_and_guest(sim, **terms):
    host, _ = await sim.mesh("desk", "laptop")
    return host, await sim.machine("ci"), await host.share("api", **terms)


def status(guest, name="acme"):
    return next(each["status"] for each in guest.caller("human").peers()["machines"] if each["name"] == name)


@simulated
async def test_a_guest_looks_pairs_is_confirmed_by_its_digits_and_its_mail_has_waited(sim):
    host, guest, share = await host_and_guest(sim, name="Shop API", description="Answers about orders")
    for _ in range(2):
        offer = await guest.call("look", link=f"> meshnode add {share['link'].upper()}.")
    assert offer == {"name": "shop-api", "description": "Answers about orders", "agents": ["api"]}
    added = await guest.add(share)
    (pairing,) = (await host.call("held"))["pairings"]
    assert (pairing["code"], len(added["code"]), status(guest)) == (added["code"], 6, "waiting_for_owner")
    assert "has yet to confirm this machine" in (await guest.send("api@acme"))["summary"]
    await host.call("approve")
    with refused("not_held", "differs"):
        await host.call("approve", ids=[f"{(int(added['code']) + 1) % 10**6:06}"])
    for machine in (host, guest):
        await machine.restart()
    assert await host.read("api") == []
    await host.call("approve", ids=[f"{added['code'][:3]} {added['code'][3:]}"])
    await sim.settle()
    (message,) = await host.read("api")
    assert (message["from"], message["principal"], status(guest)) == (f"human@{pairing['guest']}", "guest", "ready")


@pytest.mark.parametrize("decision", [None, "approve", "deny"])
@simulated
async def test_the_owner_is_told_of_a_pairing_unless_it_is_decided_already(sim, decision):
    host, guest, share = await host_and_guest(sim)
    added = await guest.add(share)
    if decision:
        await host.call(decision, ids=[added["code"]])
    assert ["wants to be a guest" in text for text in await host.texts()] == ([] if decision else [True])


@pytest.mark.limit("PAIRING_LIFETIME")
@simulated
async def test_a_link_is_good_once_for_ten_minutes_and_so_is_the_wait_for_its_owner(sim):
    host, guest, share = await host_and_guest(sim)
    other, late = await sim.machine("other"), await host.share("api")
    await sim.settle(limits.PAIRING_LIFETIME - 5)
    await guest.add(share)
    with refused("link_spent"):
        await other.add(share)
    await sim.settle(10)
    with refused("link_expired"):
        await other.add(late)
    await sim.settle(limits.PAIRING_LIFETIME)
    assert ((await host.call("held"))["pairings"], status(guest)) == ([], "rejected")
    await sim.settle(limits.LAPSE_INTERVAL)
    assert host.count("shares") + host.count("contacts") == 0


@simulated
async def test_a_denied_guest_sees_that_and_its_mail_is_returned(sim):
    host, guest, share = await host_and_guest(sim)
    await guest.add(share)
    await guest.send("api@acme")
    await host.call("deny", ids=[share["id"]])
    await sim.settle()
    assert (status(guest), "link between this machine and acme has ended" in (await guest.texts())[0]) == (
        "rejected",
        True,
    )
    with refused("link_rejected"):
        await guest.send("api@acme")
    await guest.call("forget", known_as="acme")
    assert guest.count("contacts") == 0


@pytest.mark.parametrize("reveals", [None, b"x" * 32])
@simulated
async def test_whoever_has_seen_our_nonce_has_had_the_one_attempt(sim, reveals):
    host, guest, share = await host_and_guest(sim)
    frames, _ = await knock(guest, host, principal="visitor", mesh=b"", listener=b"")
    secret, card = parse_link(share["link"]).secret, guest.identity.card("ci")
    await frames.send(Knock(secret=secret, card=card, commitment=commitment_to(b"n" * 32)))
    assert (await handshake.expect(frames, Offer)).nonce
    if reveals:
        await frames.send(Reveal(nonce=reveals))
        with refused("bad_proof"):
            await handshake.expect(frames, Welcome)
    host.crash()
    await host.start()
    with refused("link_spent"):
        await guest.add(share)
    assert host.count("contacts") == 0


@simulated
async def test_a_party_in_the_middle_makes_the_codes_differ(sim):
    host, guest, share = await host_and_guest(sim, name="acme")
    middle = await sim.machine("ci")
    at_host, forged = await middle.add(share), await middle.share("api", name="acme")
    at_guest = await guest.add(forged)
    (pairing,) = (await host.call("held"))["pairings"]
    assert pairing["code"] == at_host["code"] != at_guest["code"]
    with refused("not_held", "differs"):
        await host.call("approve", ids=[at_guest["code"]])


@simulated
async def test_a_link_with_another_machines_address_tells_it_nothing(sim):
    _, guest, share = await host_and_guest(sim)
    middle, overheard = await sim.machine("middle"), []
    code = parse_link(share["link"])
    sim.wires.tap = overheard.append
    with refused("unreachable", "another machine answered"):
        await guest.add({"link": link_of(replace(code, endpoints=((middle.label, 7411),)))})
    assert code.secret not in b"".join(overheard)


@simulated
async def test_links_that_are_no_use_are_named(sim):
    host, guest, share = await host_and_guest(sim)
    laptop = sim.machines[1]
    for machine, link, name, reason in [
        (guest, str(await host.invite()), "acme", "bad_link"),
        (guest, share["link"][:-9], "acme", "bad_link"),
        (guest, share["link"], "ci", "name_taken"),
        (host, share["link"], "acme", "own_link"),
        (laptop, share["link"], "acme", "same_mesh"),
    ]:
        with refused(reason):
            await machine.add({"link": link}, name)
    assert (await guest.add(share))["code"]


@simulated
async def test_each_user_of_a_reusable_link_is_a_guest_of_its_own_and_rotating_keeps_them(sim):
    host, first, share = await host_and_guest(sim, reusable=True)
    second, third = await sim.machine("ci"), await sim.machine("ci")
    for guest in (first, second):
        assert (await guest.add(share))["status"] == "ready"
    rotated = await host.call("rotate", id=share["id"][:6])
    with refused("link_rejected"):
        await third.add(share)
    await third.add(rotated)
    for guest in (first, second, third):
        await guest.send("api@acme")
    assert len({each["from"] for each in await host.read("api")}) == 3
    assert host.members() == {"desk", "laptop"}


@simulated
async def test_revoking_ends_open_connections_unread_mail_and_waiting_replies_at_once(sim):
    host, guest, share = await host_and_guest(sim, reusable=True)
    await guest.add(share)
    await guest.send("api@acme", "read")
    reply = await host.send(None, by="api", reply_to=(await host.read("api"))[0]["id"])
    await sim.settle()
    unread = await guest.send("api@acme", "unread")
    await host.call("revoke", id="api")
    assert not host.node.outside_links.to(guest.key)
    await sim.settle()
    assert (await host.state(reply), status(guest)) == ("refused", "rejected")
    assert [(each["notice"], each["reply_to"]) for each in await guest.read()] == [(True, unread["id"])]
    assert [each["notice"] for each in await host.read("api")] == [True]


@pytest.mark.limit("GUEST_LAPSE")
@simulated
async def test_an_idle_guest_lapses_and_comes_back_unless_the_link_has_changed(sim):
    host, guest, share = await host_and_guest(sim, reusable=True)
    await guest.add(share)
    for rotates, ending in ((False, "ready"), (True, "rejected")):
        await guest.stop()
        for days, count in ((6, 1), (2, 0)):
            await host.hibernate(days * limits.DAY)
            await sim.settle(limits.LAPSE_INTERVAL)
            assert host.count("contacts") == count
        if rotates:
            await host.call("rotate", id=share["id"])
        await guest.start()
        await sim.settle()
        assert status(guest) == ending


@pytest.mark.limit("GUESTS", "PAIRINGS_PER_HOUR")
@simulated
async def test_disposable_guests_are_limited_by_the_hour_and_the_oldest_make_room(sim):
    host = await sim.machine("desk")
    share, names = await host.share("api", reusable=True), []
    for number in range(limits.GUESTS + 1):
        guest = await sim.machine("ci")
        if number and number % limits.PAIRINGS_PER_HOUR == 0:
            with refused("too_many_guests"):
                await guest.add(share)
            await host.hibernate(limits.HOUR)
        await guest.add(share)
        await guest.stop()
        sim.machines.remove(guest)
        names.append(guest.key)
    assert set(host.node.contacts.guests) == set(names[1:])


@pytest.mark.limit("SHARES", "SHARED_AGENTS", "DESCRIPTION_CHARACTERS")
@simulated
async def test_shares_have_limits_and_the_largest_can_be_looked_at(sim):
    host, guest = await sim.machine("desk"), await sim.machine("ci")
    agents, description = (
        [f"{'a' * 60}{n}" for n in range(limits.SHARED_AGENTS + 1)],
        "𠀀" * limits.DESCRIPTION_CHARACTERS,
    )
    with refused("bad_share"):
        await host.share(*agents)
    with refused("line_too_long"):
        await host.share("api", description=f"{description}x")
    for _ in range(limits.SHARES):
        share = await host.share(*agents[1:], description=description)
    with refused("too_many_shares"):
        await host.share("api")
    assert (await guest.call("look", link=share["link"]))["description"] == description


@simulated
async def test_a_second_share_of_one_machine_replaces_the_first_only_under_its_name(sim):
    host, guest, share = await host_and_guest(sim, reusable=True)
    await guest.add(share, "My Shop")
    second = await host.share("web")
    with refused("already_added", "--name my-shop"):
        await guest.add(second, "two")
    assert (await guest.send("api@my-shop"))["state"] == "delivered"
    assert (await guest.add(second, "my-shop"))["code"]
