"""The newcomer's side of joining."""

from itertools import islice

import anyio

from invites.codes import Code, pin_of
from meshnode.core import limits
from meshnode.core.addresses import numbered
from meshnode.core.endpoints import join_endpoint
from meshnode.core.membership import Membership, read_record
from meshnode.core.wording import explain
from meshnode.net import handshake
from meshnode.net.frames import FrameStream, Hello, Join, Joined, Records, Welcome
from meshnode.net.network import BROKEN, Network, race
from meshnode.node.mesh.hints import Hints
from meshnode.node.mesh.members import Members
from meshnode.thin.errors import Refused


async def join(network: Network, members: Members, hints: Hints, code: Code, name: str) -> bytes:
    """Returns the inviter's key. Of an invite to the mesh that we are in, only the addresses are used."""
    async with members.writing:
        inviter = _inviter(members.now, code)
        if inviter == members.me:
            raise Refused("own_invite", "This machine made that invite. Run `meshnode join` on the new machine.")
        endpoints = [join_endpoint(*endpoint) for endpoint in code.endpoints]
        if inviter and inviter in members:
            await hints.learn(inviter, "invite", endpoints)
            return inviter
        if members.others:
            others = ", ".join(sorted(map(members.name, members.others))[:10])
            raise Refused(
                "already_in_mesh",
                f"This machine already shares a mesh with {others}, and nothing was changed. Invite the other "
                "machine into this mesh, or run `meshnode leave` first.",
            )
        membership, discovery_secret = await _ask_under_a_free_name(network, members, code, endpoints, name)
        inviter = _inviter(membership, code)
        if not inviter or members.me not in membership.members:
            raise Refused("not_admitted", "The inviting machine's answer doesn't make this machine a member.")
        await members.replace(membership, discovery_secret)
    await hints.learn(inviter, "invite", endpoints)
    return inviter


def _inviter(membership: Membership, code: Code) -> bytes | None:
    return next((key for key, member in membership.members.items() if pin_of(member.card.tls_key) == code.pin), None)


async def _ask_under_a_free_name(
    network: Network, members: Members, code: Code, endpoints: list[str], name: str
) -> tuple[Membership, bytes]:
    for candidate in islice(numbered(name), limits.NAME_TRIES):
        try:
            return await _ask(network, members, code, endpoints, candidate)
        except BROKEN as error:
            raise Refused("no_answer", "The inviting machine broke off. Run the same command again.") from error
        except Refused as refusal:
            if refusal.reason == "unreachable":
                raise Refused(
                    "unreachable",
                    f"The inviting machine can't be reached: {refusal}. Check that its node runs and that both "
                    "machines are on one network. The invite is still good.",
                ) from refusal
            if refusal.reason != "name_taken":
                raise Refused(refusal.reason, explain(refusal.reason, "The inviting machine")) from refusal
    raise Refused("name_taken", f"Too many machines there are named {name}. Choose another with --name.")


async def _ask(
    network: Network, members: Members, code: Code, endpoints: list[str], name: str
) -> tuple[Membership, bytes]:
    dialled = await race(network, endpoints, lambda key: pin_of(key) == code.pin)
    async with dialled.stream:
        frames = FrameStream(dialled.stream)
        frames.limit = limits.FRAME_BYTES
        with anyio.fail_after(limits.HANDSHAKE_TIMEOUT):
            await frames.send(Hello(proof=await handshake.prove(frames, members.identity, "joiner", dialled.tls_key)))
            await handshake.expect(frames, Welcome)
            await frames.send(Join(secret=code.secret, card=members.identity.card(name)))
            batches = [await handshake.expect(frames, Records)]
            while batches[-1].more:
                batches.append(await handshake.expect(frames, Records))
            joined = await handshake.expect(frames, Joined)
    return Membership(read_record(signed) for batch in batches for signed in batch.records), joined.discovery_secret
