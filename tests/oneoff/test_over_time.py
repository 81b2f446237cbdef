"""Links behind the real listener, on a virtual clock."""

import os
import re

import anyio
import pytest
import trio

from meshnode import Refused
from meshnode.core import limits
from meshnode.core.controls import DEFAULT_INSTRUCTION, holding
from meshnode.core.limits import ONE_OFF_ANSWER_TIME, ONE_OFF_DOWNLOAD, ONE_OFF_LIFETIME, ONE_OFF_UPLOAD
from meshnode.mesh import listener
from meshnode.store import oneoffs
from tests.sim.simulation import simulated


@pytest.fixture(autouse=True)
def everyone_speaks_http(monkeypatch):
    monkeypatch.setattr(listener, "wants_download", lambda stream: True)


class Maker:
    @classmethod
    async def start(cls, sim):
        maker = cls()
        maker.machine = await sim.machine("a")
        maker.machine.folder.mkdir(exist_ok=True)
        return maker

    async def restart(self, *, after):
        await self.machine.stop()
        await trio.sleep(after)
        await self.machine.start()
        await trio.sleep(1)

    async def call(self, call, agent="api", **fields):
        return await self.machine.call(call, agent=agent, **fields)

    async def link(self, content=None, **fields):
        file = content and os.fsencode(self.machine.file("file.txt", content)).hex()
        return await self.call("link", **{"note": "hello", "file": file, **fields})

    async def begin(self, link, path="", length=0):
        stream = (await self.machine.host.dial(self.machine.endpoint)).stream
        target = re.search(r"/once/\w+", link["line"])[0] + path
        framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
        await stream.send(f"POST {target} HTTP/1.1\r\nHost: a\r\n{framing}\r\n\r\n".encode())
        return stream

    async def open(self, link):
        return await body_of(await self.begin(link))

    async def answer(self, link, text=b"hi"):
        await (stream := await self.begin(link, "/answer", len(text))).send(text)
        return await body_of(stream)

    def copies(self):
        return list(self.machine.folder.glob("one-offs/*"))


async def body_of(stream):
    return b"".join([data async for data in stream]).partition(b"\r\n\r\n")[2].decode()


@pytest.mark.limit("ONE_OFF_LIFETIME")
@simulated
async def test_a_link_expires_with_its_copy_and_its_maker_is_told(sim):
    maker = await Maker.start(sim)
    prompt, late = (await maker.link(readers=2))["links"]
    await sim.settle(ONE_OFF_LIFETIME - 1)
    assert await maker.open(prompt) == "hello"
    assert maker.copies()
    await sim.settle(2)
    assert not maker.copies()
    assert await maker.machine.texts("api") == [f"Your one-off link {late['id']} has expired unopened."]
    maker.machine.clock.error = -ONE_OFF_LIFETIME
    assert "expired" in await maker.open(late)


@pytest.mark.limit("ONE_OFF_MEMORY")
@simulated
async def test_time_counts_while_the_node_is_off_or_asleep(sim):
    maker = await Maker.start(sim)
    await maker.link()
    await maker.restart(after=ONE_OFF_LIFETIME)
    assert not maker.copies()
    await maker.link()
    await maker.machine.hibernate(ONE_OFF_LIFETIME)
    assert not maker.copies()
    assert [each["state"] for each in (await maker.call("links"))["links"]] == ["expired"] * 2
    await maker.machine.hibernate(limits.ONE_OFF_MEMORY - 60)
    assert len((await maker.call("links"))["links"]) == 1


@pytest.mark.limit("ONE_OFF_ANSWER_TIME")
@simulated
async def test_the_time_for_an_answer_runs_from_the_opening_and_ends_a_wait(sim):
    maker = await Maker.start(sim)
    prompt, late = links = (await maker.link(readers=2))["links"]
    waited = sim.begin(maker.call, "await_link_answers", ids=[each["id"] for each in links], wait=limits.DAY)
    await sim.settle(ONE_OFF_LIFETIME - 1)
    assert [await maker.open(each) for each in links] == ["hello"] * 2
    await sim.settle(ONE_OFF_ANSWER_TIME - 1)
    assert await maker.answer(prompt) == "taken"
    await sim.settle(2)
    assert "too late" in await maker.answer(late)
    answered, unanswered = waited[0]["links"]
    assert (answered["reply"]["text"], unanswered["state"]) == ("hi", "unanswered")


@pytest.mark.limit("ONE_OFF_UPLOAD")
@simulated
async def test_only_one_answer_at_a_time_gets_more_than_a_stranger_and_not_for_ever(sim):
    maker = await Maker.start(sim)
    await maker.open(link := await maker.link())
    assert "Content-Length" in await body_of(await maker.begin(link, "/answer", None))
    stalled, began = await maker.begin(link, "/answer", 2), trio.current_time()
    await sim.settle(1)
    assert "arriving just now" in await maker.answer(link)
    assert await body_of(stalled) == ""
    assert trio.current_time() - began == pytest.approx(ONE_OFF_UPLOAD, abs=1)
    slow = await maker.begin(link, "/answer", 2)
    await sim.settle(ONE_OFF_UPLOAD - 1)
    await slow.send(b"hi")
    assert await body_of(slow) == "taken"


@pytest.mark.limit("ONE_OFF_DOWNLOAD")
@simulated
async def test_a_reader_that_stalls_is_cut_off_and_the_maker_is_told(sim):
    maker = await Maker.start(sim)
    stream = await maker.begin(link := await maker.link())
    stream.other.send = lambda _: anyio.sleep_forever()
    await sim.settle(ONE_OFF_DOWNLOAD - 1)
    assert stream.other in maker.machine.host.streams
    await sim.settle(2)
    assert stream.other not in maker.machine.host.streams
    (notice,) = await maker.machine.texts("api")
    assert f"{link['id']} was opened, but the download was cut short" in notice


@pytest.mark.limit("ONE_OFF_READERS", "ONE_OFFS_OPEN")
@simulated
async def test_only_so_many_links_are_open(sim):
    maker = await Maker.start(sim)
    with pytest.raises(ValueError, match="readers"):
        await maker.link(readers=limits.ONE_OFF_READERS + 1)
    for _ in range(limits.ONE_OFFS_OPEN // limits.ONE_OFF_READERS):
        link = await maker.link(readers=limits.ONE_OFF_READERS)
    with pytest.raises(Refused, match="Up to 100 links"):
        await maker.link(note="one too many")
    assert len(maker.copies()) == 1
    await maker.open(link)
    assert await maker.open(await maker.link(note="room again")) == "room again"


@pytest.mark.limit("ONE_OFF_STORE_BYTES", "ONE_OFF_PRINTED_BYTES")
@simulated
async def test_a_long_file_is_saved_and_the_copies_have_a_quota(sim, monkeypatch):
    printed = limits.ONE_OFF_PRINTED_BYTES
    monkeypatch.setattr(limits, "ONE_OFF_STORE_BYTES", 2 * printed + 1)
    maker = await Maker.start(sim)
    assert "prints it" in (await maker.link(b"x" * printed, readers=3))["prompt"]
    assert "saves it as file.txt" in (await maker.link(b"x" * (printed + 1)))["prompt"]
    with pytest.raises(Refused, match="in all"):
        await maker.link(b"x")
    assert len(maker.copies()) == 2


@simulated
async def test_a_full_disk_spends_nothing_and_a_damaged_copy_is_not_given(sim):
    maker = await Maker.start(sim)
    first, second = (await maker.link(readers=2))["links"]
    maker.machine.fill_disk()
    assert "Nothing was spent" in await maker.open(first)
    maker.machine.fill_disk(False)
    assert await maker.open(first) == "hello"
    maker.copies()[0].write_text("jello")
    assert "lost its copy" in await maker.open(second)


@simulated
async def test_an_agent_has_only_its_own_links_also_once_it_is_renamed(sim):
    maker = await Maker.start(sim)
    await maker.open(link := await maker.link())
    assert (await maker.call("links", "web"))["links"] == []
    with pytest.raises(Refused, match="not the id of one link"):
        await maker.call("revoke_link", "web", id=link["id"])
    with pytest.raises(Refused, match="goes to api"):
        await maker.call("await_link_answers", "human", ids=[link["id"]])
    await maker.machine.caller("api").describe("orders", None)
    await maker.answer(link)
    assert await maker.machine.texts("orders") == ["hi"]
    assert [each["from"] for each in (await maker.call("links", "orders"))["links"]] == ["orders@a"]


@simulated
async def test_an_answer_that_is_on_its_way_does_not_outrun_a_revocation(sim):
    maker = await Maker.start(sim)
    await maker.open(link := await maker.link())
    stream = await maker.begin(link, "/answer", 2)
    await sim.settle(1)
    await maker.call("revoke_link", id=link["id"])
    await stream.send(b"hi")
    assert "revoked" in await body_of(stream)
    assert await maker.machine.read("api") == []


@simulated
async def test_an_answer_is_held_like_any_mail_from_a_guest(sim):
    maker = await Maker.start(sim)
    holds = maker.machine.node.holds
    maker.machine.node.policy.holding_at = lambda mailbox: holding("some", strict=False, trusts_members=True)
    await maker.open(link := await maker.link())
    waited = sim.begin(maker.call, "await_link_answers", ids=[link["id"]], wait=600)
    await maker.answer(link)
    await sim.settle()
    assert [(each["reply"], each["reply_held"]) for each in waited[0]["links"]] == [(None, True)]
    await holds.release(maker.machine.held(), approved=True)
    (outcome,) = (await maker.call("await_link_answers", ids=[link["id"]]))["links"]
    assert (outcome["reply"]["text"], outcome["reply"]["instruction"]) == ("hi", DEFAULT_INSTRUCTION)


@simulated
async def test_a_link_is_no_way_around_the_approval_of_outgoing_mail(sim):
    maker = await Maker.start(sim)
    maker.machine.prefer(approve_outgoing=True)
    await maker.restart(after=0)
    with pytest.raises(Refused, match="only the owner"):
        await maker.link()
    assert await maker.open(await maker.link(agent="human")) == "hello"


@pytest.mark.parametrize("damage", [{"state": "opem"}, {"opened_at": 1.0}, {"name": "../x"}, {"snapshot": b"x"}])
def test_a_damaged_row_is_not_sound(damage):
    row = vars(oneoffs.OneOff(bytes(12), "api", "a.txt", 5, bytes(32), "open", 1.0))
    assert oneoffs.is_sound(row)
    assert not oneoffs.is_sound(row | damage)
