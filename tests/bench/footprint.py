"""What a node costs while nothing happens: five peers on a LAN, with the default settings."""

import time

import psutil

from meshnode.core import limits
from tests.bench.figures import Figure, Goal, short
from tests.support.hosts import Site
from tests.support.machines import form_mesh
from tests.support.pipes import PipeClient

IDLE, LOADED, THIN = Goal(90, 70, " MB"), Goal(170, 120, " MB"), Goal(12, 10, " MB")
CORE = Goal(0.2, None, "%")
WRITING = Goal(49, None, "%")
MINUTES = 3
SETTLING = 30  # seconds, for the first receipts and the quick early mDNS queries


def megabytes(process):
    return process.memory_info().rss / 1e6


def peak_megabytes(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6


def memory(lab):
    """Measure a node with a session and one without, in seconds. The targets are for `idle`, which takes minutes."""
    desk, laptop = lab.mesh("desk", "laptop")
    PipeClient(desk, "api").initialize().call("send", to="human@laptop", text="hello")
    plain, with_session = (short(megabytes(psutil.Process(each.node_pid()))) for each in (laptop, desk))
    yield Figure(
        "Memory: a new node with one peer and no discovery", detail=f"{plain} MB; {with_session} with a session"
    )


def idle(lab):
    site = lab.keep(Site(lab.machine))
    lan = site.lan()
    plain, with_session, *_ = form_mesh(*(site.machine(f"m{number}", lan) for number in range(6)))
    PipeClient(with_session, "api").initialize().call("send", to=f"human@{plain.name}", text="hello")
    nodes = {"": psutil.Process(plain.node_pid()), ", with a session": psutil.Process(with_session.node_pid())}
    time.sleep(SETTLING * lab.scale)

    minute, readings = limits.MINUTE * lab.scale, [_read(nodes)]
    for _ in range(MINUTES):
        time.sleep(minute)
        readings.append(_read(nodes))
    for kind, node in nodes.items():
        cpu, written = zip(*(each[kind] for each in readings), strict=True)
        yield Figure(f"Idle with five peers{kind}: share of a core", CORE, 100 * (cpu[-1] - cpu[0]) / minute / MINUTES)
        yield Figure(f"Idle{kind}: minutes with a disk write", WRITING, 100 * (len(set(written)) - 1) / MINUTES)
        yield Figure(f"Memory: idle node{kind}", IDLE, megabytes(node))


def _read(nodes):
    return {kind: (sum(node.cpu_times()[:2]), node.io_counters().write_bytes) for kind, node in nodes.items()}
