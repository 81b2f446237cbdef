"""What a letter says about itself, besides its text.

A letter, and the sealed, signed envelope in which it travels.
"""

from functools import cached_property
from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field

from meshnode.core import limits
from meshnode.core.addresses import HUMAN, POSTMASTER, AgentName
from meshnode.core.attachments import Attachments, safe_names, stream_size
from meshnode.core.identity import Card, Identity, Signed, Statement, digest, seal, verify
from meshnode.core.wire import FEATURES, Count, Key, Wire, Word, check, decode, encode, unpack
from meshnode.thin.errors import Refused

Intent = Literal["question", "fix", "review", "news"]


class AttachedFile(Wire):
    name: Annotated[str, Field(max_length=255)]
    size: Count


class Labels(Wire):
    intent: Word | None = None
    quiet: bool = False  # it wakes nobody
    hops: Count = 0  # how many agents have passed it along since a person last prompted one
    waits: Count = 0  # the seconds for which its sender is blocked, waiting for the answer
    by_agent: bool = False  # it is from `human`, but an agent's shell wrote it
    by_person: bool = False  # it is from an agent, but that session's user typed it
    spawns: bool = False  # it asks for a fresh session
    ends_run: bool = False  # it is a hosted run's last word, and must not start another
    failure: Word | None = None  # it is the node's word that a run has no answer, and why
    files: Annotated[list[AttachedFile], Field(max_length=limits.FILES)] = []

    def asks(self, *, is_reply: bool, is_awaited: bool) -> bool:
        """Whether its sender would want to hear that it lies unread."""
        if self.quiet or self.intent == "news":
            return False
        return not is_reply or is_awaited or self.intent is not None

    def is_a_persons(self, from_agent: str) -> bool:
        return self.by_person or (from_agent == HUMAN and not self.by_agent)

    def needs(self) -> list[str]:
        """A release that would skip these must not show the letter."""
        return ["files"] * bool(self.files) + ["spawning"] * self.spawns

    def stored(self) -> bytes | None:
        return None if self is PLAIN or self == PLAIN else encode(self)


PLAIN = Labels()


def labels_for(intent: Intent | None, quiet: bool | None, **others: bool) -> Labels:
    """News wakes nobody, unless its sender says otherwise."""
    if intent is None and not quiet and not any(others.values()):
        return PLAIN
    return Labels.model_validate({"intent": intent, "quiet": intent == "news" if quiet is None else quiet, **others})


def from_stored(stored: bytes | None) -> Labels:
    return PLAIN if stored is None else decode(Labels, stored)


ID_BYTES = 12
MessageId = Annotated[bytes, Field(min_length=ID_BYTES, max_length=ID_BYTES)]
Stamp = Annotated[bytes, Field(min_length=16, max_length=16)]


class Part(Wire):
    model_config = ConfigDict(extra="allow")  # a part of an unknown kind is stored whole

    kind: Word
    text: str = ""


class _Needs(Wire):
    needs: list[Word] = Field(default_factory=list)


class Letter(_Needs):
    id: MessageId  # ties it to its envelope, so that no other machine can send it on as its own
    from_agent: AgentName
    to_agent: AgentName
    position: Count  # in the sending machine's order
    reply_to: MessageId | None = None
    parts: Annotated[list[Part], Field(max_length=64)]
    labels: Labels = PLAIN
    cargo_key: Key | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.kind == "text")


class Envelope(Statement):
    """All that a relay sees. A cancellation has its message's stamp and no letter, and replaces it."""

    label: ClassVar[str] = "envelope"

    stamp: Stamp
    sender: Key
    recipient: Key
    sealed: bytes = b""
    cancels: bool = False
    cargo: Attachments | None = None

    @property
    def attachments_size(self) -> int:
        return self.cargo.size if self.cargo else 0

    @property
    def signer(self) -> bytes:
        return self.sender

    @cached_property
    def id(self) -> bytes:
        return message_id(self.sender, self.stamp)


class Parcel(Wire):
    """An envelope with the two times that each holder brings up to date, outside the signature."""

    envelope: Signed
    remaining: Count
    age: Count = 0


def message_id(sender: bytes, stamp: bytes) -> bytes:
    """The caller picks the random stamp. Mixing in the sender keeps any machine from taking another's id."""
    return digest("message id", sender + stamp, ID_BYTES)


def seal_letter(
    sender: bytes, recipient: Card, stamp: bytes, letter: Letter, cargo: Attachments | None = None
) -> Envelope:
    sealed = seal(recipient, encode(letter))
    return Envelope(stamp=stamp, sender=sender, recipient=recipient.key, sealed=sealed, cargo=cargo)


def cancellation(sender: bytes, recipient: bytes, stamp: bytes) -> Envelope:
    return Envelope(stamp=stamp, sender=sender, recipient=recipient, cancels=True)


def read_envelope(signed: Signed) -> Envelope:
    if len(signed.body) > limits.ENVELOPE_BYTES:
        raise Refused("too_large")
    return verify(Envelope, signed)


def open_letter(recipient: Identity, envelope: Envelope) -> Letter:
    fields = unpack(recipient.unseal(envelope.sealed))
    if not FEATURES.issuperset(check(_Needs, fields).needs):
        raise Refused("needs_upgrade")
    letter = check(Letter, fields)
    if letter.id != envelope.id or letter.from_agent == POSTMASTER:
        raise Refused("malformed")
    if len(letter.text.encode()) > limits.TEXT_BYTES:
        raise Refused("text_too_long")
    if letter.labels.hops > limits.HOPS:
        raise Refused("chain_limit")
    return _with_safe_files(letter, envelope) if letter.labels.files or envelope.cargo else letter


def _with_safe_files(letter: Letter, envelope: Envelope) -> Letter:
    sizes = [file.size for file in letter.labels.files]
    if not letter.cargo_key or stream_size(sizes) != envelope.attachments_size or sum(sizes) > limits.FILE_BYTES:
        raise Refused("malformed")
    names = safe_names(file.name for file in letter.labels.files)
    files = [AttachedFile(name=name, size=size) for name, size in zip(names, sizes, strict=True)]
    return letter.model_copy(update={"labels": letter.labels.model_copy(update={"files": files})})
