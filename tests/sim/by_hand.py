"""Speaking the protocol to a simulated node without a node of one's own, to say what no node would.

Frames and requests are named by their kinds on the wire, which never change.
"""

import trio

from meshnode.core import limits
from meshnode.core.envelopes import Letter, Parcel, Part, message_id, seal_letter
from meshnode.core.membership import _Heading
from meshnode.core.receipts import Mark, SignedReceipt
from meshnode.core.rosters import Profile
from meshnode.net import handshake
from meshnode.net.frames import FRAMES, REQUESTS, Deliver, FrameStream, Hello, Outcome, Welcome

STAMP = b"s" * 16


def envelope(sender, card, stamp=STAMP, **fields):
    usual = {"from_agent": "web", "to_agent": "human", "position": 1, "parts": [Part(kind="text", text="hello")]}
    letter = Letter(id=message_id(sender.key, stamp), **usual | fields)
    return sender.identity.sign(seal_letter(sender.key, card, stamp, letter))


def receipt(author, addressee, message_id, sealed):
    marks = [Mark(id=message_id, revision=1)]
    unsigned = SignedReceipt(kind="receipt", author=author.key, addressee=addressee.key, marks=marks, sealed=sealed)
    return author.identity.sign(unsigned)


def bare_record(author, kind):
    """Return a membership record that has only the fields which every release can read."""
    return author.identity.sign(_Heading(kind=kind, author=author.key, mesh=author.node.members.now.id))


def frame(kind, **fields):
    return FRAMES[kind](**fields)


async def ask(bearer, recipient, kind, **fields):
    return await bearer.node.routes.ask(recipient.key, REQUESTS[kind](**fields))


def handler_of(machine, kind):
    """Return a function that gives the node a request of that kind, as if a bearer had brought it."""
    handler = machine.node.dispatcher.requests[REQUESTS[kind]]
    return lambda bearer, **fields: handler(REQUESTS[kind](**fields), bearer.key)


def answer_with(machine, kind, fields):
    """Make the node answer each request of that kind with the fields that the function returns."""

    async def answer(*_):
        return Outcome(**fields())

    machine.node.dispatcher.requests[REQUESTS[kind]] = answer


def never_answer(machine, kind):
    async def hang(*_):
        await trio.sleep_forever()

    machine.node.dispatcher.requests[REQUESTS[kind]] = hang


def overhear(machine, kind):
    """Return a list that gets each request of that kind which the node serves."""
    heard, serve = [], machine.node.dispatcher.requests[REQUESTS[kind]]
    machine.node.dispatcher.requests[REQUESTS[kind]] = lambda request, by: heard.append(request) or serve(request, by)
    return heard


def forget_request(monkeypatch, kind):
    """Make every node as old as a release that lacks that request."""
    monkeypatch.delitem(REQUESTS, kind)


def announce(machine, **profile):
    """Make the node tell others of this one agent, with exactly these fields."""
    machine.node.rosters._own_agents = lambda: [Profile(**profile)]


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
