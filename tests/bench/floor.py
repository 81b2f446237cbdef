"""The floor: the least that a durable, sealed and signed message costs on this machine.

    python -m tests.bench.floor

An agent gives 1 KiB to a sender, over a Unix socket. The sender seals it, signs it, commits it and writes it to TLS.
The recipient checks it, opens it, commits it and gives it back to the agent. These are three blocking processes. They
use none of meshnode's code, so no change to meshnode can move the floor.
"""

import json
import os
import socket
import sqlite3
import ssl
import statistics
import sys
import tempfile
import time
import traceback
from datetime import UTC, datetime, timedelta
from pathlib import Path

import nacl.bindings as sodium
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from nacl.public import PrivateKey, SealedBox
from nacl.signing import SigningKey

TEXT_BYTES = 1024
IN_FLIGHT = 64
ENVELOPE_BYTES = TEXT_BYTES + sodium.crypto_box_SEALBYTES + sodium.crypto_sign_BYTES
LONE_MESSAGES = 1000
FULL_BATCHES = 100


class Route:
    """The sender and the recipient of one run, each in a process of its own."""

    def __init__(self, folder, batches):
        self._folder, self._batches = folder, batches
        self._signer, self._box = SigningKey.generate(), SealedBox(PrivateKey.generate())
        self._pem = self_signed(folder / "tls.pem")
        self.outbox, from_agent = socket.socketpair()
        self.inbox, to_agent = socket.socketpair()
        with to_agent, socket.create_server(("127.0.0.1", 0)) as listener:
            address = listener.getsockname()
            self.processes = [in_child(self._receive, listener, to_agent)]
        with from_agent:
            self.processes.append(in_child(self._send, from_agent, address))

    def _send(self, agent, address):
        self.outbox.close()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.load_verify_locations(self._pem)
        connection = socket.create_connection(address)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        stream, store = context.wrap_socket(connection), Store(self._folder / "sent.db")
        for size in self._batches:
            envelopes = [bytes(self._signer.sign(self._box.encrypt(text))) for text in take(agent, size, TEXT_BYTES)]
            store.keep(envelopes)
            stream.sendall(b"".join(envelopes))
        stream.recv(1)  # until the recipient hangs up, so that no reset can cut off its last batch

    def _receive(self, listener, agent):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.load_cert_chain(self._pem)
        stream, store = context.wrap_socket(listener.accept()[0], server_side=True), Store(self._folder / "inbox.db")
        verifier = self._signer.verify_key
        for size in self._batches:
            texts = [self._box.decrypt(verifier.verify(each)) for each in take(stream, size, ENVELOPE_BYTES)]
            store.keep(texts)
            agent.sendall(b"".join(texts))


class Store:
    """One table, as durable as a node's store."""

    def __init__(self, path):
        self._db = sqlite3.connect(path)
        for statement in ("PRAGMA journal_mode = WAL", "PRAGMA synchronous = FULL", "CREATE TABLE kept (data)"):
            self._db.execute(statement)

    def keep(self, items):
        self._db.executemany("INSERT INTO kept VALUES (?)", zip(items))
        self._db.commit()


def self_signed(path):
    """Write a new TLS key and its certificate to one file, and return the path."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=recipient")
    now, day = datetime.now(UTC), timedelta(days=1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + certificate.sign(key, hashes.SHA256()).public_bytes(pem))
    return path


def take(stream, count, length):
    """Read `count` items that have `length` bytes each."""
    items = []
    while len(items) < count:
        item = b""
        while missing := length - len(item):
            if not (more := stream.recv(missing)):
                raise ConnectionError("a process of the floor has ended early")
            item += more
        items.append(item)
    return items


def in_child(function, *arguments):
    """Call the function in a forked process, and return that process's id."""
    if pid := os.fork():
        return pid
    try:
        function(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def measure(folder, scale):
    lone, full = (max(2, round(count * scale)) for count in (LONE_MESSAGES, FULL_BATCHES))
    route, text = Route(folder, [1] * lone + [IN_FLIGHT] * full), os.urandom(TEXT_BYTES)

    milliseconds = []
    for _ in range(lone):
        sent_at = time.perf_counter()
        route.outbox.sendall(text)
        arrived = take(route.inbox, 1, TEXT_BYTES)
        milliseconds.append(1000 * (time.perf_counter() - sent_at))
        assert arrived == [text]

    count, sent_at = IN_FLIGHT * full, time.perf_counter()
    writer = in_child(route.outbox.sendall, text * count)
    arrived = take(route.inbox, count, TEXT_BYTES)
    rate = count / (time.perf_counter() - sent_at)
    assert set(arrived) == {text}
    assert [os.waitpid(pid, 0)[1] for pid in (writer, *route.processes)] == [0, 0, 0]

    tail = statistics.quantiles(milliseconds, n=100)[-1]
    return {"p50_ms": statistics.median(milliseconds), "p99_ms": tail, "messages_per_s": rate}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(Path(scratch), scale=float(sys.argv[1]) if sys.argv[1:] else 1)))
