"""What earlier releases wrote."""

import json
import shutil
import sqlite3
from pathlib import Path

import cbor2
import pytest

from meshnode.core.identity import Identity
from meshnode.net.frames import FRAMES, REQUESTS, Ask, parse
from tests.sim.simulation import simulated

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/frames.json"))
versions = pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name)


@versions
def test_each_frame_is_read_with_all_its_fields(folder):
    frames = json.loads((folder / "frames.json").read_text())
    assert len(frames) > 15
    for body in map(bytes.fromhex, frames.values()):
        frame = parse(body, FRAMES)
        assert cbor2.loads(frame.pack()) == cbor2.loads(body)
        if isinstance(frame, Ask):
            assert cbor2.loads(parse(frame.request, REQUESTS).pack()) == cbor2.loads(frame.request)


async def thaw(sim, folder, name):
    machine = await sim.machine(name)
    await machine.stop()
    machine.identity = Identity(*map(bytes.fromhex, json.loads((folder / "throwaway_keys.json").read_text())[name]))
    machine.db = sqlite3.connect(":memory:")
    machine.db.executescript((folder / f"{name}.sql").read_text("utf-8"))
    if (folder / name).exists():
        shutil.copytree(folder / name, machine.folder)
    await machine.start()
    return machine


@versions
@simulated
async def test_stored_machines_carry_on_with_their_mesh_and_all_their_mail(sim, folder):
    desk, laptop = await thaw(sim, folder, "desk"), await thaw(sim, folder, "laptop")
    await sim.settle()
    assert desk.members() == laptop.members() == {"desk", "laptop", "shelf"}
    assert await desk.texts("api") == ["unread, with \u00e9 and \U0001f600"]
    assert sorted(await laptop.texts("web")) == ["carried", "outgoing"]
    await sim.settle()
    query = "SELECT substr(text, 1, 4), state FROM sent WHERE to_agent != 'human'"
    states = [dict(each.db.execute(query).fetchall()) for each in (desk, laptop)]
    assert states == [{"canc": "cancelled", "outg": "read"}, {"read": "read", "unre": "read"}]


def files_in(message):
    return {file["name"]: Path(file["path"]).read_bytes() for file in message["files"]}


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda path: path.name)
@simulated
async def test_stored_files_claims_and_grants_carry_on(sim, folder):
    desk, laptop = await thaw(sim, folder, "desk"), await thaw(sim, folder, "laptop")
    await sim.settle()
    (labelled,) = await desk.read()
    assert (labelled["intent"], files_in(labelled)) == ("fix", {"fix.patch": b"+1"})
    assert list(map(files_in, await laptop.read())) == [{"log.txt": b"a log"}]
    (claim,) = (await laptop.claims("web"))["claims"]
    assert (claim["name"], claim["holder"], claim["reason"]) == ("db@desk", "web@laptop", "migrating")
    agents = {each["address"]: each for each in laptop.caller("web").peers()["agents"]}
    assert (agents["api@desk"]["about"], agents["helper@desk"]["hosted"]) == ("knows the API", True)


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda path: path.name)
@simulated
async def test_stored_guests_rules_and_instructions_carry_on(sim, folder):
    desk, guest = await thaw(sim, folder, "desk"), await thaw(sim, folder, "guest")
    assert (await guest.send("helper@acme"))["state"] == "delivered"
    assert [(each["principal"], each["instruction"]) for each in await desk.read("helper")] == [("guest", "Be brief.")]
    assert (await desk.call("allow"))["rules"] == [{"folder": "/src", "attachment": "prompt", "strict": False}]
