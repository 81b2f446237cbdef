"""A node returns, and takes from a relay what a sender has left there."""

import os
import shutil
import signal
import time
from pathlib import Path

from meshnode.thin.control import Connection
from tests.bench.exchange import new_texts, send_all
from tests.bench.figures import Goal, against
from tests.support.pipes import PipeClient
from tests.support.waiting import PATIENCE, eventually

SHARE_OF_FLOOR = Goal(25, 50, "%", is_least=True)
POLL = 0.02


def backlog(lab):
    sender, relay, recipient = lab.mesh("desk", "relay", "laptop")
    texts = new_texts(lab.count(10_000))
    _leave_with_relay(sender, relay, recipient, texts)
    saved = {machine: shutil.copy(machine.home.database, machine.folder) for machine in (relay, recipient)}
    floors, rates = [], []
    for _ in lab.rounds:
        floors.append(lab.floor()["messages_per_s"])
        for machine, database in saved.items():
            _restore(machine, database)
        rates.append(len(texts) / _seconds_to_take(relay, recipient, len(texts)))
        assert sorted(_read_all(recipient)) == sorted(texts)
        relay.run("down")
        recipient.run("down")
    what = f"A backlog of {len(texts):,} from a relay, against the floor"
    yield against(what, SHARE_OF_FLOOR, rates, floors, " a second", scale=100)


def _leave_with_relay(sender, relay, recipient, texts):
    """Afterwards all three are off."""
    recipient.run("inbox", "--as", "reader")
    eventually(lambda: "reader@laptop" in sender.run("peers").stdout)
    recipient.run("down")
    eventually(lambda: recipient.name not in sender.online())
    writer = PipeClient(sender, "writer").initialize()
    send_all(writer, "reader@laptop", texts)
    writer.close()
    eventually(lambda: relay.json("status")["carried"] == len(texts))
    (relay.env["MESHNODE_LISTEN"],) = relay.json("status")["endpoints"]  # where the recipient will look for it
    sender.run("down")
    relay.run("down")


def _restore(machine, database):
    for path in Path(machine.home.path).glob("mail.db-*"):
        path.unlink()
    shutil.copy(database, machine.home.database)
    os.sync()  # or the first commit would pay for the copy


def _seconds_to_take(relay, recipient, count):
    """The relay is frozen while the recipient starts, so the clock covers the handshake and every message."""
    relay.run("up")
    os.kill(frozen := relay.node_pid(), signal.SIGSTOP)
    recipient.run("up")
    assert _unread(recipient) == 0
    start = time.perf_counter()
    os.kill(frozen, signal.SIGCONT)
    while _unread(recipient) < count:
        assert time.perf_counter() < start + PATIENCE, "the backlog has not arrived"
        time.sleep(POLL)
    return time.perf_counter() - start


def _unread(machine):
    with Connection(machine.home) as node:
        return node.call("status", PATIENCE)["unread"]


def _read_all(machine):
    while messages := machine.json("inbox", "--as", "reader")["messages"]:
        yield from (message["text"] for message in messages)
