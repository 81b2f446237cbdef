"""The recipient's verdicts, and the slips that carry them: a receipt one way, its acknowledgement back."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from meshnode.core import limits
from meshnode.core.addresses import AgentName
from meshnode.core.envelopes import MessageId
from meshnode.core.identity import Card, Identity, Signed, Statement, seal
from meshnode.core.rosters import Presence
from meshnode.core.wire import Count, Key, Wire, Word, decode, encode

VerdictState = Literal["delivered", "held", "read", "refused", "cancelled"]
FINAL_STATES = ("read", "refused", "cancelled")


class Verdict(Wire):
    id: MessageId
    revision: Count
    state: VerdictState
    reason: Word | None = None
    near: Annotated[list[AgentName], Field(max_length=3)] = Field(default_factory=list)
    presence: Presence | None = None  # when the receipt was written

    def supersedes(self, state: str, revision: int | None) -> bool:
        if revision is None:
            return True
        # A recipient restored from a backup counts from an older revision, but a final word is still final.
        return state not in FINAL_STATES and (self.revision > revision or self.state in FINAL_STATES)


class Mark(Wire):
    """What a relay may know of a verdict. Only a final one purges a cancellation."""

    id: MessageId
    revision: Count
    final: bool = False


class SignedReceipt(Statement):
    label: ClassVar[str] = "slip"

    kind: Literal["receipt", "acknowledgement"]
    author: Key
    addressee: Key
    marks: Annotated[list[Mark], Field(max_length=limits.BATCH_ITEMS)]
    sealed: bytes = b""

    @property
    def signer(self) -> bytes:
        return self.author


class _Verdicts(Wire):
    verdicts: Annotated[list[Verdict], Field(max_length=limits.BATCH_ITEMS)]


def write_receipt(author: Identity, sender: Card, verdicts: Sequence[Verdict]) -> Signed:
    marks = [Mark(id=v.id, revision=v.revision, final=v.state in FINAL_STATES) for v in verdicts]
    sealed = seal(sender, encode(_Verdicts(verdicts=list(verdicts))))
    return author.sign(
        SignedReceipt(kind="receipt", author=author.key, addressee=sender.key, marks=marks, sealed=sealed)
    )


def open_receipt(reader: Identity, receipt: SignedReceipt) -> list[Verdict]:
    return decode(_Verdicts, reader.unseal(receipt.sealed)).verdicts


def acknowledge(reader: Identity, receipt: SignedReceipt) -> Signed:
    return reader.sign(
        SignedReceipt(kind="acknowledgement", author=reader.key, addressee=receipt.author, marks=receipt.marks)
    )
