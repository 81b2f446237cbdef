"""Real nodes, each in a scratch home with a clean environment, driven through the command line."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from meshnode.thin.home import Home
from meshnode.thin.launch import lock_holder
from tests.support.waiting import PATIENCE, eventually

PROGRAM = str(Path(sys.executable).with_name("meshnode"))


class Machine:
    def __init__(self, folder, name, *, prefix=(), program=PROGRAM):
        """`prefix` goes before every command, to run it in a namespace."""
        folder.mkdir(parents=True, exist_ok=True)
        self.name = name
        self.folder = folder
        self.command = [*prefix, program]
        self.env = {
            "HOME": str(folder),
            "PATH": "/usr/bin:/bin",
            "MESHNODE_HOME": str(folder / "node"),
            "MESHNODE_NAME": name,
            "MESHNODE_LISTEN": "127.0.0.1:0",
            "MESHNODE_DISCOVERY": "off",
            "MESHNODE_SERVICE": "off",
        }
        if loosened := os.environ.get("LOOSENED_LIMIT"):  # see tests/limits/loosening.py
            self.env["LOOSENED_LIMIT"] = loosened
        self.root = ""  # where we see its file system, if it has one of its own
        self._children = []

    @property
    def home(self):
        return Home(self.root + self.env["MESHNODE_HOME"])

    def run(self, *arguments, stdin=b"", status=0):
        done = subprocess.run(
            [*self.command, *arguments],
            input=stdin,
            capture_output=True,
            env=self.env,
            cwd=self.folder,
            timeout=PATIENCE,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, f"{arguments} on {self.name}:\n{done.stdout}{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, command, *arguments, **options):
        return json.loads(self.run(command, "--json", *arguments, **options).stdout)

    def start(self, *arguments, **options):
        """A command that runs beside the test."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        child = subprocess.Popen(
            [*self.command, *arguments], **{"env": self.env, "cwd": self.folder, **pipes, **options}
        )
        self._children.append(child)
        return child

    def join(self, inviter, *invite_options):
        return self.json("join", inviter.json("invite", *invite_options)["code"])

    def online(self):
        return {machine["name"] for machine in self.json("peers")["machines"] if machine["online"]}

    def node_pid(self):
        return lock_holder(self.home) if os.path.exists(self.home.lock) else None

    def kill(self):
        """As `kill -9`."""
        if pid := self.node_pid():
            os.kill(pid, signal.SIGKILL)
            eventually(lambda: self.node_pid() != pid)

    def log(self):
        return Path(self.home.log).read_text() if os.path.exists(self.home.log) else ""

    def close(self):
        for child in self._children:
            with child:
                child.kill()
        if os.path.isdir(self.home.run):
            Path(self.home.stopped).touch()
            self.kill()


@contextmanager
def machines_in(folder):
    """Gives a maker of machines, and ends their processes afterwards. An error in a node's log fails the test."""
    made = []

    def make(name, **options):
        made.append(Machine(folder / f"{name}{len(made)}", name, **options))
        return made[-1]

    try:
        yield make
    finally:
        for each in made:
            each.close()
    for each in made:
        assert " ERROR " not in each.log(), each.log()


def form_mesh(founder, *others):
    founder.run("init")
    for other in others:
        other.join(founder)
    everyone = [founder, *others]
    for machine in everyone:
        eventually(lambda machine=machine: len(machine.online()) == len(everyone))
    return everyone
