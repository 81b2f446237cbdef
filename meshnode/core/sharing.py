"""Letting a machine outside the mesh reach some agents.

A share's link holds what an invite code does, and starts differently, so that neither is taken for the other.
"""

import re
import unicodedata
from typing import Annotated, Literal

from pydantic import Field

from invites import codes
from meshnode.core import limits
from meshnode.core.addresses import AgentName, MachineName
from meshnode.core.endpoints import Endpoint
from meshnode.core.identity import Signed, digest
from meshnode.core.wire import Key, Wire
from meshnode.thin.errors import Refused

Description = Annotated[str, Field(max_length=limits.DESCRIPTION_CHARACTERS)]
Endpoints = Annotated[list[Endpoint], Field(max_length=limits.ENDPOINTS)]
Side = Literal["guest", "host"]


class Share(Wire):
    id: bytes
    own_key: Key  # a machine that has taken a new key has shared nothing yet
    lock: Key  # a hash of its link's secret
    name: MachineName
    description: Description = ""
    agents: Annotated[list[AgentName], Field(min_length=1, max_length=limits.SHARED_AGENTS)]
    instruction: Annotated[str, Field(max_length=limits.STANDING_CHARACTERS)] = ""
    reusable: bool = False
    auto_reply: bool = False
    same_access: bool = False  # a guest's hosted run may do all that a member's may
    addresses: Endpoints = []  # a tunnel's
    opens_until: float = 0  # unless it is reusable
    spent: bool = False

    def is_open(self, now: float) -> bool:
        return self.reusable or (now < self.opens_until and not self.spent)


class Contact(Wire):
    key: Key
    side: Side  # which of the two the other machine is
    own_key: Key
    card: Signed
    name: MachineName
    state: Literal["pending", "active", "rejected"]
    code: str | None = None  # the six digits, while it is pending
    seen_at: float
    share: bytes = b""  # of a guest
    secret: bytes = b""  # of a host's reusable link, for coming back after a lapse
    description: Description = ""  # of a host, as it last said
    agents: list[AgentName] = []
    endpoints: Endpoints = []


def lock_for(secret: bytes) -> bytes:
    return digest("share", secret)


def commitment_to(nonce: bytes) -> bytes:
    return digest("pairing commitment", nonce)


def pairing_code(host: Signed, guest: Signed, host_nonce: bytes, guest_nonce: bytes) -> str:
    """The guest is bound to its nonce before it sees the host's, so neither can steer the digits."""
    cards = digest("pairing card", host.body) + digest("pairing card", guest.body)
    return f"{int.from_bytes(digest('pairing code', cards + host_nonce + guest_nonce)) % 10**6:06}"


def link_of(code: codes.Code) -> str:
    return codes.SHARE_PREFIX + str(code).removeprefix(codes.PREFIX)


def parse_link(pasted: str) -> codes.Code:
    letters = re.sub(r"[^a-z0-9]", "", unicodedata.normalize("NFKC", pasted[:20_000]).lower())
    if codes.SHARE_PREFIX not in letters:
        cure = "That is an invite: use `meshnode join`." if codes.PREFIX in letters else "`meshnode share` prints one."
        raise Refused("bad_link", f"A share's link starts with {codes.SHARE_PREFIX}. {cure}")
    try:
        return codes.parse(letters.replace(codes.PREFIX, "0").replace(codes.SHARE_PREFIX, codes.PREFIX))
    except codes.BadCode as error:
        raise Refused("bad_link", "The link is cut short or mistyped. Copy all of it again.") from error
