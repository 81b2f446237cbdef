"""Defines the requests and answers that machines exchange about claims.

A claim is a named lock with a time limit, such as `deploy@desk`. The machine in its name decides who holds it.
"""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from meshnode.core import limits
from meshnode.core.addresses import AgentName, tidy
from meshnode.core.wire import Count, Key, Wire, Word
from meshnode.errors import Refused

_NAME = re.compile(r"[\w#][\w./:#+-]{0,99}")


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError("not a claim's name")
    return name


ClaimName = Annotated[str, AfterValidator(_checked)]
Reason = Annotated[str, Field(max_length=limits.REASON_CHARACTERS)]


def parse_claim(typed: str) -> tuple[str, str | None]:
    """Split `NAME@MACHINE` into the claim's name and its deciding machine, which may be left out.

    The name is normalised, so that two spellings of one name are one claim.
    """
    name, at, machine = tidy(typed).partition("@")
    name = "-".join(name.split())
    if not _NAME.fullmatch(name) or (at and not machine):
        raise Refused(
            "bad_claim",
            f"{typed[:80]!r} can't name a claim. Write NAME@MACHINE, with up to 100 letters, digits and . / : # + - _",
        )
    return name, machine or None


class ClaimRequest(Wire):
    """A request about a claim. The protocol calls it a `petition`.

    The deciding machine sends `turn` when a waiting agent gets the claim, and `lapsed` when a holder loses it. A
    claimant's machine sends the other actions.
    """

    action: Literal["take", "queue", "release", "break", "list", "turn", "lapsed"]
    name: ClaimName = "all"
    agent: AgentName = "human"
    reason: Reason = ""
    seconds: Annotated[int, Field(ge=0, le=limits.LONGEST_CLAIM)] = 0
    serial: Count = 0  # tells a repeat of a `turn` from the next one


class Party(Wire):
    """An agent that holds a claim or waits for it."""

    machine: Key
    agent: AgentName


class Standing(Wire):
    """The state of one claim: who holds it, why, for how many more seconds, and who waits."""

    name: ClaimName
    holder: Party | None = None
    reason: Reason = ""
    remaining: Count = 0
    waiting: Annotated[list[Party], Field(max_length=limits.CLAIMS)] = []


class Ruling(Wire):
    """The answer to a `ClaimRequest`, with the state of the claims that it concerns."""

    state: Word  # granted, waiting, taken, released, not_held, too_many_claims, or noted
    claims: Annotated[list[Standing], Field(max_length=limits.CLAIMS)] = []
