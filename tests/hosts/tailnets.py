"""A real tailnet: `tailscaled` on each host, and a control server and relay on the router between their LANs."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.needs import need, need_programs
from tests.support.waiting import eventually

SOURCE = Path(__file__).with_name("coordinator")
TOOLS = Path(__file__).parents[2] / ".tools"
BUILD_SECONDS = 1800  # it takes a few minutes of one core, once
CONTROL_HOST, CONTROL_PORT = "192.0.2.1", "9911"

# Parts of Tailscale that only lengthen the build, or that look for a cloud or a router.
_LEFT_OUT = (
    "aws kube systray webclient drive taildrop tpm tap bird synology clientupdate relayserver flashappliance "
    "identityfederation oauthkey qrcodes cloud portmapper captiveportal"
)
_UNOPTIMISED = ["-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w"]  # the build takes far longer than the tests
_SELDOM_COLLECTING = {"GOGC": "800"}  # a seventh less time, for more memory


def build_programs():
    """Returns the folder with `tailscale`, `tailscaled` and `coordinator`."""
    recipe = b"".join(path.read_bytes() for path in sorted(SOURCE.iterdir())) + _LEFT_OUT.encode()
    folder = TOOLS / f"tailscale-{hashlib.sha256(recipe).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "built").exists():
            need_programs("go")
            shutil.copytree(SOURCE, folder, dirs_exist_ok=True)  # Go writes its sums beside the source
            tags = ",".join(f"ts_omit_{part}" for part in _LEFT_OUT.split())
            packages = [".", "tailscale.com/cmd/tailscale", "tailscale.com/cmd/tailscaled"]
            done = subprocess.run(
                ["go", "build", "-mod=mod", "-tags", tags, *_UNOPTIMISED, "-o", "bin/", *packages],
                cwd=folder,
                env={**os.environ, "CGO_ENABLED": "0", **_SELDOM_COLLECTING},
                capture_output=True,
                text=True,
            )
            need(done.returncode == 0, f"Tailscale, which Go could not build: {done.stderr[-1000:]}")
            (folder / "built").touch()
    return folder / "bin"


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
