"""Encodes an invite as one word, which says where the inviter is, how to recognise it, and the secret to show it.

    mesh1 + base32(length:2, pin:32, secret:16, endpoints, checksum:4)

An endpoint is a kind byte (4, 6, or 0 for a name), a length byte, the host and a two-byte port.
"""

import base64
import hashlib
import ipaddress
import re
import unicodedata
from dataclasses import dataclass

PREFIX = "mesh1"
SHARE_PREFIX = "share1"  # a share's link has the same content, but lets in a guest
SECRET_BYTES = 16
_PIN_BYTES = 32
_CHECKSUM_BYTES = 4
_LONGEST_PASTE = 20_000


class BadCode(ValueError):
    """The text holds no intact invite code. The message tells the user what to do."""


@dataclass(frozen=True)
class Code:
    """The content of an invite code. `str` gives the word to paste."""

    pin: bytes  # the hash of the inviter's TLS key
    secret: bytes
    endpoints: tuple[tuple[str, int], ...]

    def __str__(self) -> str:
        body = self.pin + self.secret + b"".join(_pack_endpoint(*endpoint) for endpoint in self.endpoints)
        packed = len(body).to_bytes(2) + body + _checksum(body)
        return PREFIX + base64.b32encode(packed).decode().rstrip("=").lower()


def pin_of(tls_key: bytes) -> bytes:
    """Return the SHA-256 of a DER public key, which is also the form in which curl pins a key."""
    return hashlib.sha256(tls_key).digest()


def parse(pasted: str) -> Code:
    """Find the code in pasted text, even if a chat program has wrapped it, quoted it or put words around it."""
    letters = re.sub(r"[^a-z0-9]", "", unicodedata.normalize("NFKC", pasted[:_LONGEST_PASTE]).lower())
    candidates = letters.split(PREFIX)[1:]  # base32 has no "1", so the prefix can't occur inside a code
    if not candidates and SHARE_PREFIX in letters:
        raise BadCode("That is a share's link, not an invite. Use it with `meshnode add`.")
    if not candidates:
        raise BadCode(f"That is not an invite code: one starts with {PREFIX}. `meshnode invite` prints it.")
    for candidate in candidates:
        if body := _checked_body(candidate):
            secret_end = _PIN_BYTES + SECRET_BYTES
            return Code(body[:_PIN_BYTES], body[_PIN_BYTES:secret_end], _unpack_endpoints(body[secret_end:]))
    raise BadCode("The invite code is cut short or mistyped. Copy all of it again.")


def _checked_body(letters: str) -> bytes | None:
    digits = re.split(r"[0189]", letters)[0].upper()
    packed = base64.b32decode(digits + "A" * (-len(digits) % 8))[: len(digits) * 5 // 8]
    end = 2 + int.from_bytes(packed[:2])
    body = packed[2:end]
    intact = packed[end : end + _CHECKSUM_BYTES] == _checksum(body)
    return body if intact and len(body) >= _PIN_BYTES + SECRET_BYTES else None


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:_CHECKSUM_BYTES]


def _pack_endpoint(host: str, port: int) -> bytes:
    try:
        address = ipaddress.ip_address(host)
        kind, packed = int(address.version), address.packed
    except ValueError:
        kind, packed = 0, host.encode("ascii")
    return bytes([kind, len(packed)]) + packed + port.to_bytes(2)


def _unpack_endpoints(data: bytes) -> tuple[tuple[str, int], ...]:
    endpoints = []
    while len(data) >= 2:
        kind, end = data[0], 2 + data[1]
        host, port, data = data[2:end], int.from_bytes(data[end : end + 2]), data[end + 2 :]
        if (kind, len(host)) in ((4, 4), (6, 16)):
            endpoints.append((str(ipaddress.ip_address(host)), port))
        elif kind == 0 and re.fullmatch(rb"[A-Za-z0-9_.-]{1,253}", host):
            endpoints.append((host.decode(), port))
    return tuple(endpoints)
