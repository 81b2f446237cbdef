"""The largest file between two nodes, against a bare copy of it over TLS that is synced to disk."""

import os
import socket
import ssl
import threading
import time
from pathlib import Path

import psutil

from meshnode.core import limits
from meshnode.thin.control import Connection
from tests.bench.figures import Figure, Goal, against
from tests.support.waiting import PATIENCE

TIMES_A_COPY = Goal(5, 3, " times")
SHARE_OF_FILE = Goal(100, 25, "%")
COPIES_A_ROUND = 3


def files(lab):
    sender, recipient = lab.mesh("desk", "laptop")
    size = lab.count(limits.FILE_BYTES)
    (path := lab.folder / "file").write_bytes(os.urandom(size))
    before = [psutil.Process(machine.node_pid()).memory_info().rss for machine in (sender, recipient)]
    ours, bare = [], []
    for _ in range(len(lab.rounds) * COPIES_A_ROUND):
        os.sync()
        bare.append(1000 * _seconds_to_copy(path, lab.folder / "copy", sender.home.certificate))
        os.sync()
        ours.append(1000 * _seconds_to_send(sender, path))
    growth = max(_peak(machine) - rss for machine, rss in zip((sender, recipient), before, strict=True))
    for message in recipient.json("inbox")["messages"]:
        assert Path(message["files"][0]["path"]).read_bytes() == path.read_bytes()
    yield against(f"A file of {size / limits.MIB:.0f} MiB, against a bare copy", TIMES_A_COPY, ours, bare, " ms")
    detail = f"{growth / limits.MIB:.1f} MiB at its peak"
    yield Figure("A node's growth meanwhile, against the file's size", SHARE_OF_FILE, 100 * growth / size, detail)


def _seconds_to_send(sender, path):
    """Until the receipt: the file is then saved and synced at its recipient."""
    message = {"to": "human@laptop", "text": "", "files": [os.fsencode(path).hex()], "stamp": os.urandom(16).hex()}
    start = time.perf_counter()
    with Connection(sender.home) as node:
        assert node.call("send_labelled", PATIENCE, pid=os.getpid(), **message)["state"] == "delivered"
    return time.perf_counter() - start


def _seconds_to_copy(source, target, certificate):
    serving, dialling = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    serving.load_cert_chain(certificate)
    dialling.check_hostname, dialling.verify_mode = False, ssl.CERT_NONE
    target.unlink(missing_ok=True)

    def receive():
        with serving.wrap_socket(listener.accept()[0], server_side=True) as stream, target.open("wb") as file:
            while file.tell() < size:
                file.write(stream.recv(limits.MIB))
            file.flush()
            os.fsync(file.fileno())
            stream.sendall(b".")

    size = source.stat().st_size
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (receiver := threading.Thread(target=receive)).start()
        with dialling.wrap_socket(socket.create_connection(listener.getsockname())) as stream:
            start = time.perf_counter()
            stream.sendall(source.read_bytes())
            stream.recv(1)
            seconds = time.perf_counter() - start
        receiver.join()
    return seconds


def _peak(machine):
    status = Path(f"/proc/{machine.node_pid()}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * limits.KIB
