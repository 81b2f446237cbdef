"""Another node, made from docs/protocol.md and nothing of meshnode's. It only dials, and keeps all in memory."""

import base64
import hashlib
import os
import socket
import ssl
import time

import cbor2
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from nacl.public import PrivateKey, PublicKey, SealedBox
from nacl.secret import SecretBox
from nacl.signing import SigningKey, VerifyKey

SIGNER = {"card": "key", "link": "dialler", "roster": "machine", "envelope": "sender"}  # otherwise "author"
PIECE, SEGMENT, WEEK = 256 * 1024, 64 * 1024, 7 * 86400


class Refusal(Exception):
    pass


def labelled(label, data):
    return b"meshnode " + label.encode() + b"\0" + data


def hashed(label, data, size=32):
    return hashlib.blake2b(labelled(label, data), digest_size=size).digest()


def verified(label, signed):
    body = cbor2.loads(signed["body"])
    VerifyKey(body[SIGNER.get(label, "author")]).verify(labelled(label, signed["body"]), signed["signature"])
    return body


def sealed(card, value):
    return SealedBox(PublicKey(card["box_key"])).encrypt(cbor2.dumps(value))


def der(public_key):
    return public_key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def parse_code(code, prefix):
    """The pin, the secret and the first endpoint."""
    digits = code.removeprefix(prefix).upper()
    packed = base64.b32decode(digits + "=" * (-len(digits) % 8))
    end = 2 + int.from_bytes(packed[:2])
    body = packed[2:end]
    assert packed[end:] == hashlib.sha256(body).digest()[:4]
    kind, length, rest = body[48], body[49], body[50:]
    host = socket.inet_ntop({4: socket.AF_INET, 6: socket.AF_INET6}[kind], rest[:length])
    return body[:32], body[32:48], (host, int.from_bytes(rest[length : length + 2]))


def open_beacon(txt, secret):
    return cbor2.loads(SecretBox(secret).decrypt(b"".join(txt[b"%d" % n] for n in range(len(txt)))))


def pieces_of(sizes):
    """The nonce, the file's place in the list, and the start and size of each piece."""
    cuts = [(n, at, min(PIECE, size - at)) for n, size in enumerate(sizes) for at in range(0, size + 1, PIECE)]
    return [(number.to_bytes(12), *cut) for number, cut in enumerate(cuts)]


def digests_of(stream):
    return b"".join(hashlib.sha256(stream[at : at + SEGMENT]).digest()[:16] for at in range(0, len(stream), SEGMENT))


class Connection:
    def __init__(self, endpoint, pin):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols(["meshnode/1"])
        self._socket = context.wrap_socket(socket.create_connection(endpoint, timeout=60))
        self._reader = self._socket.makefile("rb")
        self.tls_key = der(x509.load_der_x509_certificate(self._socket.getpeercert(binary_form=True)).public_key())
        assert hashlib.sha256(self.tls_key).digest() == pin

    def send(self, kind, **fields):
        body = cbor2.dumps({"kind": kind, **fields})
        self._socket.sendall(len(body).to_bytes(4) + body)

    def receive(self, kind=None):
        frame = cbor2.loads(self._reader.read(int.from_bytes(self._reader.read(4))))
        if frame["kind"] == "refusal":
            raise Refusal(frame["reason"])
        assert kind in (None, frame["kind"]), frame
        return frame

    def close(self):
        self._reader.close()
        self._socket.close()


class Peer:
    """It talks to one node: its inviter, or its host."""

    def __init__(self, name, mailbox):
        self._signing, self._box = SigningKey.generate(), PrivateKey.generate()
        self.key = bytes(self._signing.verify_key)
        tls_key = der(ec.generate_private_key(ec.SECP256R1()).public_key())
        self.card = self._sign("card", name=name, key=self.key, box_key=bytes(self._box.public_key), tls_key=tls_key)
        self.mailbox = mailbox
        self.records = {}  # by id
        self.letters = []  # each with `contents`, the bytes of its files
        self.verdicts = {}  # on our mail, by id
        self.agents = []  # the other's
        self._given, self._cargo, self._answers = {}, {}, {}
        self._connection = self._ticket = None
        self._asks = 0

    def join(self, invite):
        self._pin, secret, self._endpoint = parse_code(invite, "mesh1")
        self._greet("joiner")
        self._connection.send("join", secret=secret, card=self.card)
        self._receive_records()
        self.discovery_secret = self._connection.receive("joined")["discovery_secret"]
        bodies = {record_id: verified("record", record) for record_id, record in self.records.items()}
        (self.mesh,) = (record_id for record_id, body in bodies.items() if body["kind"] == "genesis")
        cards = [verified("card", body["card"]) for body in bodies.values() if "card" in body]
        assert self.key in (card["key"] for card in cards)
        (self.other,) = (card for card in cards if hashlib.sha256(card["tls_key"]).digest() == self._pin)

    def link(self):
        """Returns whether the other has recognised our digest."""
        digest = hashed("records", b"".join(sorted(self.records)))
        welcome = self._greet("member", {"digest": digest}, mesh=self.mesh, listener=self.other["key"])
        self._connection.send("run", id=os.urandom(16))
        self._connection.send("records", records=list(self.records.values()))
        self._connection.receive("run")
        self._receive_records()
        agents = [{"agent": self.mailbox, "state": "listening"}]
        roster = self._sign("roster", machine=self.key, serial=time.time_ns(), agents=agents, endpoints=[])
        self._connection.send("reach", gained=[self.other["key"]])
        self._connection.send("news", roster=roster)
        return welcome["digest"] == digest

    def pair(self, share_link):
        """Returns the six digits."""
        self._pin, secret, self._endpoint = parse_code(share_link, "share1")
        self._greet("visitor")
        nonce = os.urandom(32)
        self._connection.send("knock", secret=secret, card=self.card, commitment=hashed("pairing commitment", nonce))
        offer = self._connection.receive("offer")
        self.other = verified("card", offer["card"])
        assert hashlib.sha256(self.other["tls_key"]).digest() == self._pin
        self._connection.send("reveal", nonce=nonce)
        self._connection.receive("welcome")
        cards = hashed("pairing card", offer["card"]["body"]) + hashed("pairing card", self.card["body"])
        return f"{int.from_bytes(hashed('pairing code', cards + offer['nonce'] + nonce)) % 1_000_000:06}"

    def visit(self):
        self._greet("guest", listener=self.other["key"])

    def write(self, to_agent, text, files=None, **more):
        """Returns the message's id and its parcel. The files go ahead."""
        stamp, cargo = os.urandom(16), {}
        message_id = hashed("message id", self.key + stamp, 12)
        letter = {"id": message_id, "from_agent": self.mailbox, "to_agent": to_agent, **more}
        letter |= {"position": time.time_ns() // 1000, "parts": [{"kind": "text", "text": text}]}
        if files:
            key, contents = os.urandom(32), list(files.values())
            listed = [{"name": name, "size": len(content)} for name, content in files.items()]
            letter |= {"needs": ["files"], "cargo_key": key, "labels": {"files": listed}}
            stream = b"".join(
                ChaCha20Poly1305(key).encrypt(nonce, contents[n][at : at + size], None)
                for nonce, n, at, size in pieces_of(map(len, contents))
            )
            cargo = {"cargo": {"size": len(stream), "digests": digests_of(stream)}}
        envelope = self._envelope(stamp, sealed=sealed(self.other, letter), **cargo)
        if files:
            have = self.ask("consign", envelope=envelope).get("have", 0)
            while have < len(stream):
                have = self.ask("chunk", id=message_id, offset=have, data=stream[have : have + 2 * SEGMENT])["have"]
        return message_id, {"envelope": envelope, "remaining": WEEK}

    def cancellation(self, parcel):
        stamp = cbor2.loads(parcel["envelope"]["body"])["stamp"]
        return {"envelope": self._envelope(stamp, cancels=True), "remaining": WEEK}

    def deliver(self, parcel):
        """Returns why it was declined, if it was."""
        outcome = self.ask("deliver", parcels=[parcel])
        self._take_receipts(outcome.get("slips", []))
        return outcome["declined"][0]

    def mark_read(self, message_id):
        """Returns the marks that the sender has acknowledged."""
        self._given[message_id] = {"id": message_id, "revision": 2, "state": "read"}
        (slip,) = self.ask("slips", slips=[self._receipt([message_id])])["slips"]
        acknowledgement = verified("slip", slip)
        assert (acknowledgement["kind"], acknowledgement["author"]) == ("acknowledgement", self.other["key"])
        return acknowledgement["marks"]

    def claim_request(self, **claim_request):
        while True:
            ticket = {"ticket": self._ticket} if self._ticket else {}
            content = {"nonce": os.urandom(32), "sealed": sealed(self.other, claim_request), **ticket}
            note = self._sign("note", author=self.key, addressee=self.other["key"], **content)
            answer = verified("note", self.ask("confide", note=note)["note"])
            assert (answer["author"], answer["answers"]) == (self.other["key"], hashed("note", note["body"]))
            self._ticket = answer["ticket"]
            if "sealed" in answer:
                return self._unseal(answer["sealed"])

    def ask(self, kind, **fields):
        number = self._asks = self._asks + 1
        self._connection.send("ask", number=number, request=cbor2.dumps({"kind": kind, **fields}))
        self.serve_until(lambda: number in self._answers)
        answer = self._answers.pop(number)
        if "refusal" in answer:
            raise Refusal(answer["refusal"])
        return cbor2.loads(answer["outcome"])

    def serve_until(self, condition):
        while not condition():
            match frame := self._connection.receive():
                case {"kind": "ping"}:
                    self._connection.send("pong")
                case {"kind": "news"}:
                    self.agents = verified("roster", frame["roster"])["agents"]
                case {"kind": "offer"}:
                    self.agents = frame.get("agents", [])
                case {"kind": "answer"}:
                    self._answers[frame["number"]] = frame
                case {"kind": "ask"}:
                    outcome = self._serve(cbor2.loads(frame["request"]))
                    answer = {"refusal": "needs_upgrade"} if outcome is None else {"outcome": cbor2.dumps(outcome)}
                    self._connection.send("answer", number=frame["number"], **answer)

    def close(self):
        if self._connection:
            self._connection.close()

    def _greet(self, principal, hello=None, **proof):
        self.close()
        connection = self._connection = Connection(self._endpoint, self._pin)
        challenge = connection.receive("challenge")
        assert 1 in challenge["versions"]
        proof |= {"dialler": self.key, "tls_key": connection.tls_key, "nonce": challenge["nonce"]}
        connection.send("hello", proof=self._sign("link", version=1, principal=principal, **proof), **hello or {})
        return connection.receive("welcome")

    def _receive_records(self):
        frame = {"more": True}
        while frame.get("more"):
            frame = self._connection.receive("records")
            self.records |= {hashed("record id", record["body"]): record for record in frame.get("records", [])}

    def _serve(self, request):
        match request["kind"]:
            case "deliver":
                ids = [self._open(verified("envelope", parcel["envelope"])) for parcel in request["parcels"]]
                return {"slips": [self._receipt(ids)], "declined": [None] * len(ids)}
            case "slips":
                return {"slips": self._take_receipts(request["slips"])}
            case "consign":
                envelope = verified("envelope", request["envelope"])
                message_id = hashed("message id", envelope["sender"] + envelope["stamp"], 12)
                return {"have": len(self._cargo.setdefault(message_id, b""))}
            case "chunk":
                if request["offset"] == len(self._cargo[request["id"]]):
                    self._cargo[request["id"]] += request["data"]
                return {"have": len(self._cargo[request["id"]])}
        return None

    def _open(self, envelope):
        letter = self._unseal(envelope["sealed"])
        assert (envelope["sender"], envelope["recipient"]) == (self.other["key"], self.key)
        assert letter["id"] == hashed("message id", envelope["sender"] + envelope["stamp"], 12)
        if letter["id"] not in self._given:
            self._given[letter["id"]] = {"id": letter["id"], "revision": 1, "state": "delivered"}
            self.letters.append({**letter, "contents": self._unload(letter, envelope) if "cargo" in envelope else []})
        return letter["id"]

    def _unload(self, letter, envelope):
        stream, files = self._cargo.pop(letter["id"]), letter["labels"]["files"]
        assert envelope["cargo"] == {"size": len(stream), "digests": digests_of(stream)}
        contents = [b""] * len(files)
        for nonce, n, _, size in pieces_of(file["size"] for file in files):
            contents[n] += ChaCha20Poly1305(letter["cargo_key"]).decrypt(nonce, stream[: size + 16], None)
            stream = stream[size + 16 :]
        return contents

    def _receipt(self, ids):
        verdicts = [self._given[each] for each in ids]
        marks = [{"id": v["id"], "revision": v["revision"], "final": v["state"] == "read"} for v in verdicts]
        return self._slip("receipt", marks, sealed=sealed(self.other, {"verdicts": verdicts}))

    def _take_receipts(self, slips):
        """Returns their acknowledgements."""
        receipts = [slip for slip in (verified("slip", each) for each in slips) if slip["kind"] == "receipt"]
        for receipt in receipts:
            assert (receipt["author"], receipt["addressee"]) == (self.other["key"], self.key)
            for verdict in self._unseal(receipt["sealed"])["verdicts"]:
                if verdict["revision"] > self.verdicts.get(verdict["id"], {"revision": 0})["revision"]:
                    self.verdicts[verdict["id"]] = verdict
        return [self._slip("acknowledgement", receipt["marks"]) for receipt in receipts]

    def _slip(self, kind, marks, **more):
        return self._sign("slip", kind=kind, author=self.key, addressee=self.other["key"], marks=marks, **more)

    def _envelope(self, stamp, **more):
        return self._sign("envelope", stamp=stamp, sender=self.key, recipient=self.other["key"], **more)

    def _sign(self, label, **fields):
        body = cbor2.dumps(fields)
        return {"body": body, "signature": self._signing.sign(labelled(label, body)).signature}

    def _unseal(self, box):
        return cbor2.loads(SealedBox(self._box).decrypt(box))
