"""The owner's calls return exactly the fields that `meshnode.owner_results` declares."""

import sys

import pytest

from meshnode import owner_results as owner
from meshnode.clients import registry
from meshnode.owner_api import OwnerClient
from tests.api.looking import address, fits
from tests.support.shared_mesh import fresh_name

pytestmark = pytest.mark.nodes


def check(result, kind):
    assert fits(result, kind), result
    return result


def test_the_node_and_its_mesh(desk, ci, api):
    client, sent = OwnerClient(desk.home), ci.send(address(api), "hello")
    check(client.status(), owner.Status)
    check(client.doctor(local=True), owner.Checks)
    check(client.overview(), owner.Overview)
    check(client.journey(sent["id"]), owner.Journey)
    check(client.progress("0" * 32), owner.Progress)
    check(client.suggest("addresses"), owner.Suggestions)
    check(client.remove("laptop", with_invited=False, preview=True), owner.Removal)
    check(client.revoke_invite(check(client.invite(), owner.NewInvite)["id"]), owner.Invite)
    check(client.invites(), owner.Invites)
    check(client.log(last=5, event=None), owner.Log)
    check(client.retire(ci.name), owner.Retired)


def test_the_controls(desk, ci, session, tmp_path):
    client, name = OwnerClient(desk.home), fresh_name()
    strict = session(desk, name)
    check(client.attach(name, "wake", strict=True), owner.ChangedSession)
    check(client.sessions(), owner.Sessions)
    held = ci.send(f"{name}@desk", "hello")
    assert "1 held" in strict.call("inbox")
    assert check(client.held(), owner.Held)["messages"]
    check(client.decide([held["id"]], approve=True), owner.Held)
    check(client.set_folder_rule(tmp_path, "prompt", strict=False), owner.FolderRules)
    check(client.instruct(None, None), owner.Instructions)
    check(client.resume(), owner.Switches)


def test_hosting_shares_and_links(desk, ci, tmp_path):
    client, name = OwnerClient(desk.home), fresh_name()
    (folder := tmp_path / "project").mkdir()
    places = {"program": sys.executable, "folder": folder, "config_dir": tmp_path / "account"}
    check(client.host(name, {"client": registry.names()[0]}, **places, senders=[], environment={}), owner.NewGrant)
    check(client.hosted(), owner.Hosted)
    check(client.unhost(name), owner.EndedGrant)

    share = check(client.share({"agents": [ci.name]}), owner.NewShare)
    check(client.shares(share["id"], {"description": "Builds"}), owner.Shares)
    check(client.revoke_share(share["id"]), owner.RevokedShare)

    link = check(client.link(note="hello"), owner.NewLinks)
    check(client.links(), owner.Links)
    with client.reading_link_answers([link["id"]], wait=0) as answers:
        check(answers, owner.LinkAnswers)
    check(client.revoke_link(link["id"]), owner.Link)


def test_a_missing_extra_or_mistyped_field_is_noticed():
    assert fits({"paused": True, "guests_off": False}, owner.Switches)
    wrong = [{"paused": True}, {"paused": True, "guests_off": 0}, {"paused": True, "guests_off": False, "more": 1}]
    assert not any(fits(each, owner.Switches) for each in wrong)
