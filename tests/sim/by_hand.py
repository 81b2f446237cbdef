"""Speaking the protocol to a simulated node without a node of one's own, to say what no node would."""

from meshnode.core import limits
from meshnode.core.envelopes import Letter, Parcel, Part, message_id, seal_letter
from meshnode.net import handshake
from meshnode.net.frames import Deliver, FrameStream, Hello, Welcome

STAMP = b"s" * 16


def envelope(sender, card, stamp=STAMP, **fields):
    usual = {"from_agent": "web", "to_agent": "human", "position": 1, "parts": [Part(kind="text", text="hello")]}
    letter = Letter(id=message_id(sender.key, stamp), **usual | fields)
    return sender.identity.sign(seal_letter(sender.key, card, stamp, letter))


def card_of(machine):
    return machine.node.members.card(machine.key)


async def deliver(bearer, recipient, signed):
    parcel = Parcel(envelope=signed, remaining=60)
    return (await bearer.node.routes.ask(recipient.key, Deliver(parcels=[parcel]))).declined[0]


def verdict_on(recipient):
    return tuple(recipient.db.execute("SELECT state, reason FROM verdicts").fetchone())


async def knock(dialler, listener, /, *, records=(), **overrides):
    frames = FrameStream((await dialler.host.dial(listener.endpoint)).stream, limits.FRAME_BYTES)
    claims = {
        "principal": "member",
        "tls_key": listener.identity.tls_key,
        "mesh": listener.node.members.now.id,
        "listener": listener.key,
    }
    proof = await handshake.prove(frames, dialler.identity, **claims | overrides)
    await frames.send(Hello(proof=proof, records=list(records)))
    await handshake.expect(frames, Welcome)
    return frames, proof
