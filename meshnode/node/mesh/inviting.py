"""The inviter's side of joining: makes invites, serves their downloads, and turns one into an admission."""

import logging
from dataclasses import replace

from anyio.abc import ByteStream

from invites import download
from invites.codes import SECRET_BYTES, Code, pin_of
from invites.exchange import Exchange
from meshnode.core import limits
from meshnode.core.addresses import meant_by, tidy
from meshnode.core.endpoints import split_endpoint
from meshnode.core.envelopes import ID_BYTES
from meshnode.core.identity import Card, digest, verify
from meshnode.core.membership import Role, admit
from meshnode.core.wording import explain
from meshnode.net import handshake
from meshnode.net.frames import FrameStream, Join, Joined, Welcome, record_frames
from meshnode.node.mesh.members import Members
from meshnode.node.world import World
from meshnode.store import machines
from meshnode.store.machines import Invite
from meshnode.thin.errors import Refused

log = logging.getLogger(__name__)


def invite_id(secret: bytes) -> bytes:
    return digest("invite", secret, ID_BYTES)


class Inviter:
    def __init__(self, world: World, members: Members) -> None:
        self._world = world
        self._members = members

    async def invite(self, role: Role) -> tuple[Invite, Code]:
        self._members.require_membership()
        if not self._members.now.is_full(self._members.me):
            raise Refused("limited_member", "A limited member can't invite. Ask a full member.")
        if self._world.network.tailnet:
            await self._world.network.tailnet.look()  # it may have come up just now, for this very invite
        endpoints = self._world.network.endpoints()[: limits.INVITE_ENDPOINTS]
        if not endpoints:
            raise Refused("no_address", "This machine has no network address to put in an invite. Connect it first.")
        secret = self._world.random.randbytes(SECRET_BYTES)
        invite = Invite(invite_id(secret), role, self._world.clock.wall() + limits.INVITE_LIFETIME)
        await self._world.database.run(machines.add_invite, invite)
        return invite, Code(pin_of(self._members.identity.tls_key), secret, tuple(map(split_endpoint, endpoints)))

    async def revoke(self, typed_id: str) -> Invite:
        async with self._members.writing:
            found = meant_by(typed_id, await self._world.database.run(machines.all_invites))
            if len(found) != 1:
                raise Refused(
                    "no_such_invite",
                    f"{tidy(typed_id)[:40]!r} is not the id of one invite. See `meshnode invite --list`.",
                )
            if found[0].redeemed_by:
                name = self._members.name(found[0].redeemed_by)
                raise Refused("invite_spent", f"{name} has used that invite already. See `meshnode remove {name}`.")
            await self._world.database.run(machines.revoke_invite, found[0].id)
        return replace(found[0], revoked=True)

    async def serve_download(self, stream: ByteStream) -> None:
        if self._world.release:
            await download.answer(stream, self._world.release, self._refusal_of)

    async def answer_download(self, exchange: Exchange) -> None:
        await download.respond(exchange, self._world.release, self._refusal_of)

    async def _refusal_of(self, code: Code) -> str | None:
        invite = await self._world.database.run(machines.get_invite, invite_id(code.secret))
        if invite is None or code.pin != pin_of(self._members.identity.tls_key):
            return None
        state = invite.state(self._world.clock.wall())
        return "" if state == "open" else explain(f"invite_{state}", "The inviting machine")

    async def receive(self, frames: FrameStream, joiner: bytes) -> None:
        await frames.send(Welcome())
        join = await handshake.expect(frames, Join)
        async with self._members.writing:
            await self._redeem(join, joiner)
        records = record_frames(record.signed for record in self._members.now.records.values())
        await frames.send(*records, Joined(discovery_secret=self._members.discovery_secret))

    async def _redeem(self, join: Join, joiner: bytes) -> None:
        members = self._members
        card = verify(Card, join.card)
        if card.key != joiner:
            raise Refused("bad_card")
        invite = await self._world.database.run(machines.get_invite, invite_id(join.secret))
        if invite is None:
            raise Refused("invite_unknown")
        if joiner in members.now.removals:
            raise Refused("removed")
        if invite.redeemed_by == joiner and joiner in members:
            return  # it never heard our answer
        if (state := invite.state(self._world.clock.wall())) != "open":
            raise Refused(f"invite_{state}")
        if not members.now.is_full(members.me):
            raise Refused("cannot_admit")
        if joiner not in members and members.now.has_name(card.name):
            raise Refused("name_taken")
        admission = admit(members.identity, members.now.id, join.card, invite.role)
        await members.commit([admission], lambda db: machines.spend_invite(db, invite.id, joiner))
        log.info("admitted %s", card.name)
