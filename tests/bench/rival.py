"""meshnode beside hcom. hcom defaults to public brokers, so this runs itself in a sandbox with only loopback."""

import json
import pickle
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.bench.exchange import IN_FLIGHT, Exchange, new_texts
from tests.bench.figures import Goal, against
from tests.bench.lab import CHECKOUT, Lab
from tests.clients.sandbox import Sandbox
from tests.support.needs import need
from tests.support.waiting import PATIENCE, eventually

TIME = Goal(1, 0.5, " times")
RATE = Goal(5, None, " times", is_least=True)
HCOM, BROKER, BROKER_PORT = Path(sys.executable).with_name("hcom"), Path("/usr/sbin/mosquitto"), "18830"
LISTENER_START = 0.4  # seconds for a reading command to be waiting


def rival(lab):
    need(HCOM.exists(), "hcom, from the extra `bench`")
    need(BROKER.exists(), "mosquitto")
    inside = [*lab.keep(Sandbox(lab.folder)).prefix(CHECKOUT), sys.executable, "-m", __name__]
    printed = subprocess.check_output([*inside, str(len(lab.rounds)), str(lab.scale)], env={"TMPDIR": lab.folder})
    return pickle.loads(printed)


class Hcom:
    def __init__(self, folder):
        self._alice, self._bobby = folder / "alice", folder / "bobby"
        for home in (self._alice, self._bobby):
            home.mkdir()
            self._run(home, "start", "--as", home.name)
        made = eventually(lambda: self._run(self._alice, "relay", "new", "--broker", f"mqtt://127.0.0.1:{BROKER_PORT}"))
        self._run(self._bobby, "relay", "connect", re.search(r"connect (\S+)", made)[1])
        self._address = eventually(lambda: re.search(r"bobby:\w+", self._run(self._alice, "list")))[0]

    def listen(self):
        return self._start(self._bobby, "listen", "10", "--json", "--name", "bobby")

    def send(self, text):
        return self._start(self._alice, "send", f"@{self._address}", "--name", "alice", "--quiet", "--", text)

    def messages_a_second(self, count):
        """Of those that arrive."""
        texts, arrived = new_texts(count), set()
        start = last = time.perf_counter()
        with ThreadPoolExecutor(IN_FLIGHT) as pool:
            pool.map(lambda text: self.send(text).communicate(), texts)
            while len(arrived) < count:
                lines = map(json.loads, self.listen().communicate()[0].splitlines())
                if not (news := {line["text"] for line in lines if "text" in line}):
                    break
                arrived, last = arrived | news, time.perf_counter()
        return len(arrived) / (last - start)

    def _start(self, home, *arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        return subprocess.Popen([HCOM, *arguments], env={"HOME": home, "PATH": ""}, cwd=home, **pipes)

    def _run(self, home, *arguments):
        process = self._start(home, *arguments)
        printed = process.communicate(timeout=PATIENCE)[0].decode()
        assert process.returncode == 0, printed
        return printed


class Ours:
    def __init__(self, here, there):
        self._here, self._there = here, there

    def listen(self):
        return self._there.start("inbox", "--wait", "10", "--json")

    def send(self, text):
        return self._here.start("send", f"human@{self._there.name}", text)


def _milliseconds(contestant, text):
    listener = contestant.listen()
    time.sleep(LISTENER_START)
    start = time.perf_counter()
    sender = contestant.send(text)
    line = listener.stdout.readline()
    elapsed = time.perf_counter() - start
    assert text.encode() in line, line
    for process in (sender, listener):
        process.communicate()
    return elapsed * 1e3


def _compete(lab):
    subprocess.Popen([BROKER, "-p", BROKER_PORT], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    machines = lab.mesh("desk", "laptop")
    hcom, ours = Hcom(lab.folder), Ours(*machines)
    times = {ours: [], hcom: []}
    for _ in lab.rounds:
        for contestant, medians in times.items():
            medians.append(statistics.median(_milliseconds(contestant, text) for text in new_texts(lab.count(10))))
    yield against("CLI to CLI, against hcom", TIME, *times.values(), " ms")

    exchange, our_rates, their_rates = Exchange(*machines), [], []
    for _ in lab.rounds:
        their_rates.append(hcom.messages_a_second(lab.count(300)))
        our_rates.append(exchange.messages_a_second(lab.count(2000)))
    yield against("Messages a second, against hcom", RATE, our_rates, their_rates, " a second")


if __name__ == "__main__":
    with Lab(int(sys.argv[1]), float(sys.argv[2])) as lab:
        pickle.dump(list(_compete(lab)), sys.stdout.buffer)
