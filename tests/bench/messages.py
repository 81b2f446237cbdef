"""One message's time through MCP, and how many go through in a second."""

import bisect
import itertools
import json
import statistics
import subprocess
import sys
from contextlib import contextmanager

import psutil

from tests.bench.exchange import Exchange
from tests.bench.figures import Figure, Goal, against, short
from tests.bench.floor import IN_FLIGHT
from tests.bench.footprint import LOADED, THIN, megabytes, peak_megabytes
from tests.bench.lab import CHECKOUT
from tests.bench.stopwatch import LAST_STEP, STOPS
from tests.support.waiting import eventually

MEDIAN = Goal(4, 2.5, " times")
TAIL = Goal(5, None, " times")
SHARE_OF_FLOOR = Goal(15, 25, "%", is_least=True)


def latency(lab):
    machines, count = lab.mesh("desk", "laptop"), lab.count(500)
    exchange, floors, times = Exchange(*machines), [], []
    with cpu_of(machines, count * len(lab.rounds)) as cpu:
        for _ in lab.rounds:
            floors.append(lab.floor())
            times.append(exchange.milliseconds(count))
    medians, least = [statistics.median(each) for each in times], [each["p50_ms"] for each in floors]
    yield against("MCP `send` to `inbox`, median, against the floor", MEDIAN, medians, least, " ms")
    tails, least = [statistics.quantiles(each, n=100)[98] for each in times], [each["p99_ms"] for each in floors]
    yield against("The same, 99th percentile", TAIL, tails, least, " ms")
    yield Figure("CPU for a lone message, receipts included", detail="; ".join(cpu))


def steps(lab):
    """Where the median's time goes."""
    machines = dict(zip(("sender", "recipient"), lab.mesh("desk", "laptop"), strict=True))
    nodes = [_under_stopwatch(machine) for machine in machines.values()]
    spans = Exchange(*machines.values()).spans(lab.count(500))
    for machine, node in zip(machines.values(), nodes, strict=True):
        machine.run("down")
        node.wait()
    calls = {role: json.loads((machine.folder / "calls.json").read_text()) for role, machine in machines.items()}
    ways = [_way(calls, start, end) for start, end in spans]
    for step, times in zip([*(stop[0] for stop in STOPS), LAST_STEP], zip(*ways, strict=True), strict=True):
        yield Figure(step, detail=f"{statistics.median(times) * 1e3:.2f} ms")


def _under_stopwatch(machine):
    machine.run("down")
    command = [sys.executable, "-m", "tests.bench.stopwatch", machine.folder / "calls.json"]
    node = subprocess.Popen(command, env=machine.env, cwd=CHECKOUT, stderr=subprocess.DEVNULL)
    eventually(lambda: "linked to" in machine.log().rpartition("is running as")[2] and machine.node_pid() == node.pid)
    return node


def _way(calls, start, end):
    moments = [start]
    for _, role, name in STOPS:
        times = calls[role][name]
        moments.append(times[bisect.bisect(times, moments[-1])])
    return [later - earlier for earlier, later in itertools.pairwise([*moments, end])]


def throughput(lab):
    machines, count = lab.mesh("desk", "laptop"), lab.count(3000)
    exchange, floors, rates = Exchange(*machines), [], []
    with cpu_of(machines, count * len(lab.rounds)) as cpu:
        for _ in lab.rounds:
            floors.append(lab.floor()["messages_per_s"])
            rates.append(exchange.messages_a_second(count))
    what = f"Messages a second, {IN_FLIGHT} in flight, against the floor"
    yield against(what, SHARE_OF_FLOOR, rates, floors, " a second", scale=100)
    yield Figure(f"CPU for one of {IN_FLIGHT} in flight", detail="; ".join(cpu))
    nodes = [psutil.Process(machine.node_pid()) for machine in machines]
    yield Figure("Memory: a node's peak under that load", LOADED, max(map(peak_megabytes, nodes)))
    pipes = [psutil.Process(client.process.pid) for client in (exchange.writer, exchange.reader)]
    yield Figure("Memory: a pipe after that load", THIN, max(map(megabytes, pipes)))


@contextmanager
def cpu_of(machines, messages):
    """The list gets its words when the block ends."""
    nodes, words = [psutil.Process(machine.node_pid()) for machine in machines], []
    before = [sum(node.cpu_times()[:2]) for node in nodes]
    yield words
    for role, node, earlier in zip(("sender", "recipient"), nodes, before, strict=True):
        words.append(f"{role} {short((sum(node.cpu_times()[:2]) - earlier) * 1e3 / messages)} ms")
