"""How soon the real Claude Code asks its model after mail is sent, beside a hook that only waits and exits."""

import json
import os
import sqlite3
import statistics
import sys
import time
from contextlib import closing

from meshnode.core import limits
from meshnode.thin.control import Connection
from tests.bench.figures import Figure, Goal, short
from tests.bench.footprint import THIN, megabytes
from tests.clients import claude_code
from tests.clients.model import Model
from tests.clients.sandbox import Sandbox
from tests.support.waiting import PATIENCE, eventually

LATER = Goal(25, 10, " ms")
_BARE_WAITER = "import sys; open(sys.argv[1]).read(); print('Wake up.', file=sys.stderr); sys.exit(2)"


def wake(lab):
    sandbox = lab.keep(Sandbox(lab.folder))
    model, programs = lab.keep(Model(sandbox.listener)), claude_code.install()
    desk, bare = (claude_code.Workstation(sandbox, name, model, programs) for name in ("desk", "bare"))
    desk.run("init")
    desk.run("connect", "claude", "--yes")
    bell = _give_bare_waiter(bare)
    ours, theirs = desk.open("api"), bare.launch("api")

    def send():
        """Returns when the recipient's side took it in, just before it stored it."""
        with Connection(desk.home) as node:
            node.call("send", PATIENCE, pid=1, stamp=os.urandom(16).hex(), to=ours.address, text="for your information")
        with closing(sqlite3.connect(desk.home.database)) as db:
            return db.execute("SELECT max(born_at) FROM inbox").fetchone()[0]

    def ring():
        start = time.time()
        bell.write_text("")
        return start

    turns = range(min(lab.count(5 * len(lab.rounds)), limits.TURNS_PER_HOUR - 1))
    pairs = [(_milliseconds(ours, send), _milliseconds(theirs, ring)) for _ in [0, *turns]]
    mine, least = (statistics.median(each) for each in zip(*pairs[1:], strict=True))
    what = "Mail to Claude Code's model request, later than a bare hook"
    yield Figure(what, LATER, mine - least, f"{short(mine)} ms to {short(least)}")
    ours.settle()
    waiter = eventually(lambda: desk.thin_programs("claude-wait"))[0]
    yield Figure("Memory: a waiter", THIN, megabytes(sandbox.outer_process(waiter)))


def _give_bare_waiter(machine):
    os.mkfifo(bell := machine.folder / "bell")
    arguments = ["-I", "-S", "-c", _BARE_WAITER, str(bell)]
    hook = {"type": "command", "command": sys.executable, "args": arguments, "async": True, "asyncRewake": True}
    machine.config_dir.mkdir()
    hooks = {event: [{"hooks": [hook]}] for event in ("SessionStart", "Stop")}
    (machine.config_dir / "settings.json").write_text(json.dumps({"hooks": hooks}))
    return bell


def _milliseconds(session, ring):
    time.sleep(limits.WAKE_GAP)  # for the last turn to end, on either side
    asked = len(session.model.requests)
    start = ring()
    return (eventually(lambda: session.model.requests[asked:])[0].at - start) * 1e3
