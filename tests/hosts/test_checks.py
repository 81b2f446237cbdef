"""Each of doctor's network checks, with its subject broken on purpose."""

import subprocess
import sys

import pytest

from tests.hosts.tailnets import BUILD_SECONDS
from tests.support.machines import form_mesh
from tests.support.waiting import eventually

pytestmark = pytest.mark.hosts

HOLD_MDNS_PORT = """
import socket, sys
held = socket.socket(type=socket.SOCK_DGRAM)
held.bind(("", 5353))
print(flush=True)
sys.stdin.read()
"""


def checks(machine):
    return {each["name"]: each for each in machine.call("network_checks")["checks"]}


def failure(machine, name):
    """The cause and the cure of the one check that fails."""
    (failed,) = [each for each in checks(machine).values() if not each["ok"]]
    assert failed["name"] == name, failed
    return failed["detail"], failed["cure"]


def healthy(machine, name):
    found = checks(machine)
    assert all(each["ok"] for each in found.values()), found
    return found[name]["detail"]


def test_the_port(site, lan):
    desk = site.machine("desk", lan)
    desk.run("init")
    assert f"{lan.address(desk.host)}:7411" in healthy(desk, "port")

    desk.host.drop("tcp dport 7411")
    cause, cure = failure(desk, "port")
    assert "no answer" in cause
    assert "ufw allow 7411/tcp" in cure
    desk.host.drop()

    desk.run("config", "discovery", "off")
    desk.run("config", "listen", f"{lan.address(desk.host)}:7411")
    lan.renumber(desk.host)
    assert "`meshnode config --unset listen`" in failure(desk, "port")[1]
    desk.run("config", "--unset", "listen")
    healthy(desk, "port")

    lan.unplug(desk.host)
    eventually(lambda: "no network address" in failure(desk, "port")[0])


def test_multicast_on_this_machine(site, lan):
    desk = site.machine("desk", lan)
    holder = desk.host.start(sys.executable, "-c", HOLD_MDNS_PORT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert holder.stdout.readline()
    desk.run("init")
    cause, cure = failure(desk, "multicast")
    assert "Address already in use" in cause
    assert "lsof" in cure
    holder.communicate()
    healthy(desk, "multicast")

    desk.host.drop("udp dport 5353")
    cause, cure = failure(desk, "multicast")
    assert "can't hear itself" in cause
    assert "ufw allow 5353/udp" in cure


def test_multicast_between_machines(site, lan):
    desk, laptop = form_mesh(site.machine("desk", lan), site.machine("laptop", lan))
    assert "finds laptop" in healthy(desk, "multicast")

    laptop.host.drop("udp dport 5353", hook="output")
    cause, cure = failure(desk, "multicast")
    assert "laptop is on this network" in cause
    desk.run(*cure.split("`")[1].split()[1:])
    healthy(desk, "multicast")


@pytest.mark.tailnet
@pytest.mark.timeout(BUILD_SECONDS)
def test_a_tailscale_that_is_missing_logged_out_or_stopped_is_no_error(tailnet, site):
    bare = site.machine("bare", tailnet.lan())
    bare.run("init")
    # Where this machine has Tailscale installed, its daemon is hidden from the host.
    assert healthy(bare, "tailscale").startswith(("Tailscale is not installed", "Tailscale's daemon is not running"))

    desk = tailnet.machine("desk", tailnet.lan(), up=False, userspace=True)
    desk.run("init")
    assert "logged out" in healthy(desk, "tailscale")
    desk.tailscale.up()
    assert f"userspace mode, and the node is at {desk.tailscale.address}:7411" in healthy(desk, "tailscale")
    desk.tailscale.run("down")
    eventually(lambda: "stopped" in healthy(desk, "tailscale"))
    desk.tailscale.daemon.kill()
    eventually(lambda: "not running" in healthy(desk, "tailscale"))
    assert "WARNING" not in bare.log() + desk.log()


@pytest.mark.tailnet
@pytest.mark.timeout(BUILD_SECONDS)
def test_a_tailnet_that_does_not_let_members_meet(tailnet):
    lan = tailnet.lan()
    desk, laptop = form_mesh(tailnet.machine("desk", lan), tailnet.machine("laptop", tailnet.lan()))
    laptop.run("down")
    eventually(lambda: "laptop" not in desk.online())
    healthy(desk, "tailscale")

    laptop.tailscale.run("set", "--shields-up")
    cause, cure = failure(desk, "tailscale")
    assert f"nothing answers at {laptop.tailscale.address}:7411" in cause
    assert "On laptop, run `tailscale set --shields-up=false`" in cure
    laptop.tailscale.run("set", "--shields-up=false")

    desk.run("config", "listen", f"{lan.address(desk.host)}:7411")
    assert "`meshnode config --unset listen`" in failure(desk, "tailscale")[1]


def test_a_tailscale_command_that_fails(site, lan):
    desk = site.machine("desk", lan)
    program = desk.folder / "tailscale"
    program.write_text("#!/bin/sh\necho 'Access denied: status access denied' >&2; exit 1")
    program.chmod(0o755)
    desk.env["PATH"] = f"{desk.folder}:{desk.env['PATH']}"
    desk.run("init")
    cause, cure = failure(desk, "tailscale")
    assert "Access denied" in cause
    assert "`meshnode config tailscale off`" in cure
    assert cure in desk.run("doctor", status=1).stdout
    desk.run("config", "tailscale", "off")
    healthy(desk, "tailscale")
