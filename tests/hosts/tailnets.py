"""A real tailnet: `tailscaled` on each host, and a control server and relay on the router between their LANs."""

import json
import subprocess

from tests.hosts import tailscale_build
from tests.support.needs import need, need_programs
from tests.support.waiting import eventually

BUILD_SECONDS = 1800  # it takes a few minutes of one core, once
CONTROL_HOST, CONTROL_PORT = "192.0.2.1", "9911"


def build_programs():
    try:
        return tailscale_build.build()
    except FileNotFoundError:
        need_programs("go")
        raise
    except subprocess.CalledProcessError as failure:
        need(False, f"Tailscale, which Go could not build: {failure.stderr[-1000:]}")


class Tailnet:
    def __init__(self, site, programs, folder):
        self._site = site
        self._programs = programs
        self._folder = folder
        self._gateways = {}
        self._router = site.host("router")
        self._router.ip(f"address add {CONTROL_HOST}/32 dev lo")
        self._router.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        # As between two homes: WireGuard finds a way, and a connection to the other's LAN address goes unanswered.
        self._router.drop("meta l4proto tcp", hook="forward")
        self._start(self._router, "coordinator", CONTROL_HOST, CONTROL_PORT)
        eventually(lambda: f":{CONTROL_PORT}" in self._router.run("ss", "--listening", "--tcp", "--numeric"))

    def lan(self):
        """One with a way to the control server."""
        lan = self._site.lan()
        self._gateways[lan] = lan.plug(self._router)
        return lan

    def plug(self, host, lan):
        lan.plug(host)
        host.ip(f"route replace default via {self._gateways[lan]}")

    def host(self, name, lan, *, userspace=False, socket=None):
        """Its Tailscale is installed, and logged out."""
        host = self._site.host(name)
        self.plug(host, lan)
        options = [f"--socket={socket}"] if socket else []
        mode = "userspace-networking" if userspace else "tailscale0"
        state = self._folder / f"tailscale-{host.pid}"
        daemon = self._start(
            host, "tailscaled", f"--tun={mode}", f"--statedir={state}", "--no-logs-no-support", *options
        )
        host.tailscale = Tailscale(host, [self._programs / "tailscale", *options], daemon)
        eventually(host.tailscale.answers)
        return host

    def machine(self, name, lan, *, up=True, hostname=None, **options):
        machine = self._site.machine(name, host=self.host(hostname or name, lan, **options))
        machine.env["PATH"] = f"{self._programs}:{machine.env['PATH']}"
        machine.tailscale = machine.host.tailscale
        if up:
            machine.tailscale.up()
        return machine

    def _start(self, host, program, *arguments):
        env = {"HOME": str(self._folder), "TS_LOGS_DIR": str(self._folder), "TS_DISABLE_PORTMAPPER": "1"}
        with open(self._folder / f"{program}-{host.name}.log", "w") as log:
            return host.start(self._programs / program, *arguments, env=env, stdout=log, stderr=log)


class Tailscale:
    """One host's."""

    def __init__(self, host, command, daemon):
        self.daemon = daemon
        self._host = host
        self._command = command

    def run(self, *arguments):
        return self._host.run(*self._command, *arguments)

    def status(self):
        return json.loads(self.run("status", "--json"))

    def answers(self):
        return self.status()["BackendState"] != "NoState"

    def up(self):
        # Without the DNS flag, it would rewrite this machine's resolver settings.
        server = f"--login-server=http://{CONTROL_HOST}:{CONTROL_PORT}"
        self.run("up", server, "--accept-dns=false", "--netfilter-mode=off")

    @property
    def address(self):
        return self.run("ip", "-4").strip()
