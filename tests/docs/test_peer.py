"""A peer that knows only docs/protocol.md works with a real node."""

import ast
import itertools
import random
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.docs import peer as peer_module
from tests.docs.peer import PIECE, Peer, Refusal
from tests.support.machines import Machine

pytestmark = pytest.mark.nodes

_numbers = itertools.count()


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with closing(Machine(tmp_path_factory.mktemp("peer") / "desk", "desk")) as node:
        node.run("init")
        node.run("inbox", "--as", "api")
        yield node
    assert " ERROR " not in node.log(), node.log()


@pytest.fixture
def peer():
    with closing(Peer(f"other{next(_numbers)}", "bot")) as peer:
        yield peer


@pytest.fixture
def member(node, peer):
    peer.join(node.json("invite")["code"])
    assert peer.link()
    peer.ask("enquiry")  # answered after the roster has been heard
    return peer


def address_of(peer):
    return f"bot@{peer_module.verified('card', peer.card)['name']}"


def test_it_imports_nothing_of_ours():
    nodes = list(ast.walk(ast.parse(Path(peer_module.__file__).read_text())))
    modules = [alias.name for each in nodes if isinstance(each, ast.Import) for alias in each.names]
    modules += [each.module for each in nodes if isinstance(each, ast.ImportFrom)]
    assert {name.partition(".")[0] for name in modules} - sys.stdlib_module_names == {"cbor2", "cryptography", "nacl"}


def test_it_joins_writes_and_receipts_a_reply(node, member):
    assert member.mesh.hex().startswith(node.json("status")["mesh"])
    member.serve_until(lambda: "api" in [each["agent"] for each in member.agents])

    question, parcel = member.write("api", "Which port?")
    assert member.deliver(parcel) is None
    assert member.verdicts[question]["state"] == "delivered"
    assert member.deliver(parcel) == "duplicate"
    (message,) = node.json("inbox", "--as", "api")["messages"]
    assert (message["id"], message["from"], message["text"]) == (question.hex(), address_of(member), "Which port?")
    member.serve_until(lambda: member.verdicts[question]["state"] == "read")

    replying = node.start("reply", "--as", "api", question.hex(), "8443")
    member.serve_until(lambda: member.letters)
    assert replying.wait() == 0
    (reply,) = member.letters
    assert (reply["from_agent"], reply["to_agent"], reply["reply_to"]) == ("api", "bot", question)
    assert reply["parts"] == [{"kind": "text", "text": "8443"}]
    assert node.json("sent", reply["id"].hex())["state"] == "delivered"
    assert member.mark_read(reply["id"]) == [{"id": reply["id"], "revision": 2, "final": True}]
    assert node.json("sent", reply["id"].hex())["state"] == "read"


def test_files_go_both_ways(node, member):
    files = {"whole.bin": random.Random(0).randbytes(PIECE), "empty": b"", "short.txt": b"hello"}
    assert member.deliver(member.write("api", "Files", files)[1]) is None
    (message,) = node.json("inbox", "--as", "api")["messages"]
    assert {each["name"]: Path(each["path"]).read_bytes() for each in message["files"]} == files

    for name, content in files.items():
        (node.folder / name).write_bytes(content)
    sending = node.start("send", "--yes", address_of(member), "Back", *(f"--file={name}" for name in files))
    member.serve_until(lambda: member.letters)
    assert sending.wait() == 0
    assert member.letters[0]["contents"] == list(files.values())


def test_it_is_refused_cancels_and_claims(member):
    misaddressed, parcel = member.write("apo", "Hello?")
    member.deliver(parcel)
    assert (member.verdicts[misaddressed]["reason"], member.verdicts[misaddressed]["near"]) == (
        "no_such_mailbox",
        ["api"],
    )
    too_new, parcel = member.write("api", "From the future", needs=["teleporting"])
    member.deliver(parcel)
    assert (member.verdicts[too_new]["state"], member.verdicts[too_new]["reason"]) == ("held", "needs_upgrade")
    member.deliver(member.cancellation(parcel))
    assert member.verdicts[too_new]["state"] == "cancelled"
    with pytest.raises(Refusal, match="needs_upgrade"):
        member.ask("teleport")

    assert member.claim_request(action="take", name="db", agent="bot", seconds=600)["state"] == "granted"
    ruling = member.claim_request(action="take", name="db", seconds=600)
    assert (ruling["state"], ruling["claims"][0]["holder"]) == ("taken", {"machine": member.key, "agent": "bot"})


def test_it_pairs_as_a_guest_and_writes(node, peer):
    digits = peer.pair(node.json("share", "api", "--yes")["link"])
    with pytest.raises(Refusal, match="waiting_for_owner"):
        peer.visit()
    node.run("approve", digits)
    peer.visit()
    peer.serve_until(lambda: peer.agents)
    assert [each["agent"] for each in peer.agents] == ["api"]
    assert peer.deliver(peer.write("api", "From outside")[1]) is None
    (message,) = node.json("inbox", "--as", "api")["messages"]
    assert (message["text"], message["principal"]) == ("From outside", "guest")
    with pytest.raises(Refusal, match="not_a_member"):
        peer.ask("enquiry")
