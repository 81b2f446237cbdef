"""Holds a machine's keys, and signs, verifies, seals and hashes with them."""

import hashlib
from abc import abstractmethod
from typing import Annotated, ClassVar, TypeVar

from nacl.exceptions import CryptoError
from nacl.public import PrivateKey, PublicKey, SealedBox
from nacl.signing import SigningKey, VerifyKey
from pydantic import Field

from meshnode.core.addresses import MachineName
from meshnode.core.wire import Key, Wire, decode, encode
from meshnode.errors import Refused


class Signed(Wire):
    """A statement's bytes with their signature. They are stored and forwarded as signed, never encoded again."""

    body: bytes
    signature: Annotated[bytes, Field(min_length=64, max_length=64)]


class Statement(Wire):
    """The base of everything that a machine signs.

    The label is signed too, so that a signature on one kind of statement can't be passed off as one on another.
    """

    label: ClassVar[str]

    @property
    @abstractmethod
    def signer(self) -> bytes: ...


S = TypeVar("S", bound=Statement)


class Card(Statement):
    """A machine's name and public keys, signed by the machine itself."""

    label: ClassVar[str] = "card"

    name: MachineName
    key: Key
    box_key: Key
    tls_key: Annotated[bytes, Field(max_length=512)]  # DER SubjectPublicKeyInfo

    @property
    def signer(self) -> bytes:
        return self.key


class Identity:
    """This machine's private keys for signing and unsealing. The private TLS key stays with the network."""

    def __init__(self, signing_seed: bytes, box_secret: bytes, tls_key: bytes) -> None:
        self._signing = SigningKey(signing_seed)
        box = PrivateKey(box_secret)
        self._box = SealedBox(box)
        self.key = bytes(self._signing.verify_key)
        self.box_key = bytes(box.public_key)
        self.tls_key = tls_key

    def card(self, name: str) -> Signed:
        return self.sign(Card(name=name, key=self.key, box_key=self.box_key, tls_key=self.tls_key))

    def sign(self, statement: Statement) -> Signed:
        body = encode(statement)
        return Signed(body=body, signature=self._signing.sign(_labelled(statement.label, body)).signature)

    def unseal(self, sealed: bytes) -> bytes:
        try:
            return self._box.decrypt(sealed)
        except CryptoError as error:
            raise Refused("unreadable") from error


def verify(model: type[S], signed: Signed) -> S:
    """Decode a statement, and check that the signer whom it names has signed it."""
    statement = decode(model, signed.body)
    try:
        VerifyKey(statement.signer).verify(_labelled(model.label, signed.body), signed.signature)
    except CryptoError as error:
        raise Refused("bad_signature", f"the {model.label} is forged or was altered") from error
    return statement


def seal(reader: Card, plain: bytes) -> bytes:
    """Encrypt bytes so that only the machine with that card can read them."""
    try:
        return SealedBox(PublicKey(reader.box_key)).encrypt(plain)
    except CryptoError as error:
        raise Refused("bad_card", f"The card of {reader.name} holds no usable encryption key.") from error


def digest(label: str, data: bytes, size: int = 32) -> bytes:
    """Hash data under a label, which keeps hashes for different purposes apart."""
    return hashlib.blake2b(_labelled(label, data), digest_size=size).digest()


def _labelled(label: str, data: bytes) -> bytes:
    return b"meshnode " + label.encode() + b"\0" + data
