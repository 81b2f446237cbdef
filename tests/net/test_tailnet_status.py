"""The captures are what Tailscale 1.102.5 printed on the tailnet of tests/hosts."""

import json
from pathlib import Path

import anyio
import pytest

from meshnode.net.transports.tailscale import NO_DAEMON, UNREADABLE, Status, Tailscale


def captured(name):
    return (Path(__file__).with_name("captured") / f"tailscale_{name}.json").read_text()


def test_a_running_tailscale_gives_its_addresses_and_peers():
    status = Status.model_validate_json(captured("running"))
    assert (status.addresses[0], status.own.name, status.has_interface) == ("100.64.0.1", "desk.tail1234.ts.net", True)
    assert [(peer.name, peer.addresses[0]) for peer in status.peers] == [("laptop.tail1234.ts.net", "100.64.0.2")]
    assert not Status.model_validate_json(captured("userspace")).has_interface


@pytest.mark.parametrize("state", ["logged_out", "stopped"])
def test_an_idle_tailscale_has_no_addresses_or_peers(state):
    status = Status.model_validate_json(captured(state))
    assert (status.running, status.addresses, status.peers) == (False, [], [])


@pytest.mark.parametrize(
    "difference",
    [
        {"Online": False},
        {"Expired": True},
        {"ShareeNode": True},
        {"OS": "iOS"},
        {"DNSName": "se-sto-wg-001.mullvad.ts.net."},
        {"TailscaleIPs": None},
    ],
    ids=str,
)
def test_a_device_that_cannot_be_a_member_is_left_out(difference):
    fields = json.loads(captured("running"))
    next(iter(fields["Peer"].values())).update(difference)
    assert Status.model_validate(fields).peers == []


@pytest.mark.parametrize(
    ("script", "state", "still_running"),
    [("echo '<html>'", UNREADABLE, True), ("echo 'failed to connect' >&2; exit 1", NO_DAEMON, False)],
)
def test_only_a_clear_answer_ends_what_was_known(tmp_path, monkeypatch, script, state, still_running):
    program = tmp_path / "tailscale"
    program.touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    tailscale = Tailscale()
    program.write_text(f"#!/bin/sh\necho '{captured('running')}'")
    assert anyio.run(tailscale.look).running
    program.write_text(f"#!/bin/sh\n{script}")
    assert anyio.run(tailscale.look).state == state
    assert tailscale.status.running is still_running


@pytest.fixture
def upgraded(tmp_path, monkeypatch):
    """Makes a command that is newer than its daemon, and says so before it runs a script."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def make(script):
        warning = 'Warning: client version "1.102.5" != tailscaled server version "1.100.0"'
        (tmp_path / "tailscale").write_text(f"#!/bin/sh\necho '{warning}' >&2\n{script}")
        (tmp_path / "tailscale").chmod(0o755)
        return Tailscale()

    return make


def test_a_warning_about_versions_hides_no_denial(upgraded):
    status = anyio.run(upgraded("echo 'Access denied: status access denied' >&2; exit 1").look)
    assert (status.state, status.complaint) == (UNREADABLE, "Access denied: status access denied")


@pytest.mark.parametrize(
    ("script", "ending"),
    [("echo 'Dial(): connection was refused' >&2; exit 1", ConnectionRefusedError), ("exit 0", anyio.EndOfStream)],
)
def test_a_warning_about_versions_does_not_make_a_host_unreachable(upgraded, script, ending):
    async def receive():
        async with await upgraded(script).tunnel("100.64.0.2", 1) as tunnel:
            await tunnel.receive()

    with pytest.raises(ending):
        anyio.run(receive)
