"""Mail between machines that can reach each other."""

import pytest
import trio

from meshnode.core import limits
from tests.sim.by_hand import handler_of
from tests.sim.disk import copy_of
from tests.sim.simulation import simulated
from tests.support.refusals import refused


@simulated
async def test_delivered_becomes_read_only_when_it_is_read(sim):
    a, b = await sim.mesh("a", "b")
    message = await a.send("human@b", "hello")
    await sim.settle(limits.HOUR)
    assert await a.state(message) == "delivered"

    assert await b.texts() == ["hello"]
    await sim.settle()
    assert await a.state(message) == "read"
    assert (a.count("custody"), b.count("unacknowledged")) == (0, 0)


@simulated
async def test_agents_on_one_machine_write_to_each_other(sim):
    (a,) = await sim.mesh("a")
    await a.read("api")
    question = await a.send("api", "which port?", by="web")
    await a.send(None, "8080", by="api", reply_to=(await a.read("api"))[0]["id"])
    (answer,) = await a.read("web")
    assert (answer["from"], answer["text"], answer["reply_to"]) == ("api@a", "8080", question["id"])


@simulated
async def test_a_send_that_is_repeated_with_its_stamp_is_one_message(sim):
    a, b = await sim.mesh("a", "b")
    first = await a.send("human@b", stamp=b"s" * 16)
    await a.restart()
    assert (await a.send("human@b", stamp=b"s" * 16))["id"] == first["id"]
    assert len(await b.read()) == 1


@simulated
async def test_an_unknown_mailbox_is_refused_with_the_near_matches_and_no_notice(sim):
    a, b = await sim.mesh("a", "b")
    await b.read("backend")
    message = await a.send("bakend@b")
    assert (message["state"], message["reason"], message["near"]) == ("refused", "no_such_mailbox", ["backend@b"])
    await sim.settle()
    assert await a.read() == []


@simulated
async def test_a_machine_that_is_away_decides_later_and_the_sender_gets_one_notice(sim):
    a, b = await sim.mesh("a", "b")
    await b.read("backend")
    await sim.settle()
    await b.stop()
    await a.restart()
    message = await a.send("bakend@b", by="web")
    assert message["state"] == "queued"
    assert "until both are on" in message["summary"]
    assert "Did you mean backend@b?" in message["warning"]

    await b.start()
    await sim.settle()
    (notice,) = await a.read("web")
    assert (notice["from"], notice["reply_to"], notice["notice"]) == ("postmaster@a", message["id"], True)
    assert "was refused. b has no agent of that name. Did you mean backend@b?" in notice["text"]


@simulated
async def test_a_bare_name_works_only_where_it_is_unique(sim):
    a, b, c = await sim.mesh("a", "b", "c")
    await b.read("api")
    await sim.settle()
    assert (await a.send("api"))["to"] == "api@b"
    await c.read("api")
    await sim.settle()
    with refused("ambiguous_agent", "api@b or api@c"):
        await a.send("api")


@simulated
async def test_a_member_with_links_to_both_passes_mail_through_and_stores_nothing(sim):
    a, b, bridge = await sim.mesh("a", "b", "bridge")
    sim.cut(a, b)
    await sim.settle(2 * limits.PROBE_IDLE)
    writes = bridge.db.total_changes

    message = await a.send("human@b", "across")
    assert (message["state"], message["relays"]) == ("delivered", [])
    assert await b.texts() == ["across"]
    await sim.settle()
    assert await a.state(message) == "read"
    assert bridge.db.total_changes == writes


@simulated
async def test_each_senders_mail_is_read_in_sending_order_whatever_the_order_of_arrival(sim):
    a, b = await sim.mesh("a", "b")
    await b.stop()
    for text in ("first", "second", "third"):
        await a.send("human@b", text)
    first, second, third = a.parcels_for(b)
    await a.stop()
    await b.start()
    deliver = handler_of(b, "deliver")

    await deliver(a, parcels=[third, second])
    assert await b.texts() == ["second", "third"], "it doesn't wait for the gap"
    await deliver(a, parcels=[first])
    assert await b.texts() == ["first"]


@simulated
async def test_a_sender_restored_from_a_backup_loses_and_repeats_nothing(sim):
    a, b = await sim.mesh("a", "b")
    await b.stop()
    await a.send("human@b", "before the backup")
    backup = copy_of(a.db)
    await b.start()
    await a.send("human@b", "after the backup")
    await sim.settle()

    await a.stop()
    a.db = backup
    await a.start()
    await a.send("human@b", "after the restore")
    await sim.settle()
    assert await b.texts() == ["before the backup", "after the backup", "after the restore"]


@simulated
async def test_mail_that_was_taken_but_not_shown_is_there_again(sim):
    a, b = await sim.mesh("a", "b")
    message = await a.send("human@b")
    reader = b.caller("human")
    await reader.read(1000, 0)
    assert await b.read() == [], "two readers must not get one message"
    await reader.settle(shown=False)
    await b.caller("human").read(1000, 0)
    b.crash()
    await b.start()
    await sim.settle()
    assert await a.state(message) == "delivered"
    assert [each["id"] for each in await b.read()] == [message["id"]]


@simulated
async def test_a_new_link_replaces_a_dead_one_at_once(sim):
    a, b = await sim.mesh("a", "b")
    for victim, other in ((a, b), (b, a)):  # one of them has the higher key
        victim.crash(power_cut=True)
        await victim.start()
        await sim.settle(0.1)
        started = trio.current_time()
        assert (await other.send(f"human@{victim.name}"))["state"] == "delivered"
        assert trio.current_time() - started < 0.1


@simulated
async def test_an_idle_node_touches_its_database_only_to_save_its_uptime(sim):
    a, *_ = await sim.mesh("a", "b", "c")
    await a.send("human@b")
    await sim.settle()
    statements = []
    a.db.set_trace_callback(statements.append)
    await sim.settle(limits.SAVE_INTERVAL - limits.MINUTE)
    assert statements == []


@pytest.mark.parametrize(
    ("limit", "value", "reason"),
    [
        ("UNREAD_PER_MAILBOX", 2, "mailbox_full"),
        ("SHARE_BYTES", 3000, "share_full"),
        ("STORE_BYTES", 3000, "store_full"),
    ],
)
@simulated
async def test_a_quota_refuses_evicts_nothing_and_frees_up_on_reading(sim, monkeypatch, limit, value, reason):
    monkeypatch.setattr(limits, "MAILBOX_RESERVE", 1)
    monkeypatch.setattr(limits, limit, value)
    a, b = await sim.mesh("a", "b")
    results = [await a.send("human@b", letter * 1000) for letter in "xyz"]
    assert [(each["state"], each["reason"]) for each in results] == [("delivered", None)] * 2 + [("refused", reason)]
    await b.restart()
    await sim.settle()
    assert (await a.send("human@b", "z" * 1000))["reason"] == reason
    assert await b.texts() == ["x" * 1000, "y" * 1000]
    assert (await a.send("human@b", "z" * 1000))["state"] == "delivered"


@simulated
async def test_a_full_outbox_refuses_before_it_accepts(sim, monkeypatch):
    monkeypatch.setattr(limits, "SHARE_BYTES", 2000)
    a, b = await sim.mesh("a", "b")
    await b.stop()
    await a.send("human@b", "x" * 1000)
    with refused("share_full", "Nothing was sent"):
        await a.send("human@b", "y" * 1000)
    assert a.count("sent") == 1


@simulated
async def test_a_full_disk_delays_mail_and_loses_none(sim):
    a, b = await sim.mesh("a", "b")
    b.fill_disk()
    message = await a.send("human@b", "x" * 100_000)
    assert message["state"] == "queued"
    with refused("store_failed"):
        await b.send("human@a", "y" * 100_000)
    b.fill_disk(False)
    await sim.settle(limits.RETRY_LONGEST)
    assert await b.texts() == ["x" * 100_000]
    assert await a.read() == []


@pytest.mark.limit("TEXT_BYTES")
@simulated
async def test_text_at_the_limit_arrives_and_one_byte_more_is_refused(sim):
    a, b = await sim.mesh("a", "b")
    text = "\0é" + "x" * (limits.TEXT_BYTES - 3)
    await a.send("human@b", text)
    assert await b.texts() == [text]
    with refused("text_too_long", "256 KiB"):
        await a.send("human@b", text + "x")
