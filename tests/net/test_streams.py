"""Links over the real TCP and TLS streams, which the simulator replaces."""

import os
import socket
from contextlib import asynccontextmanager

import anyio
import anyio.lowlevel
import pytest

from meshnode.core import limits
from meshnode.net import tls
from meshnode.net.frames import Answer, FrameStream
from meshnode.net.link import Link
from meshnode.net.streams import SocketStream, StreamAttribute
from meshnode.net.transports.tcp import Tcp
from tests.support.refusals import refused


@pytest.fixture
def connected(tmp_path):
    """Gives both ends of a TLS connection over loopback, the dialler's first."""
    (pem := tmp_path / "tls.pem").write_bytes(tls.new_certificate())

    @asynccontextmanager
    async def connect():
        network = tls.TlsNetwork(str(pem), "127.0.0.1:0", 0, [Tcp()])
        give, take = anyio.create_memory_object_stream(1)

        async def handle(connection):
            await give.send(await network.secure(connection))

        async with give, take, anyio.create_task_group() as tasks:
            tasks.start_soon(network.serve, handle)
            async with (await network.dial(network.endpoints()[0])).stream as ours, await take.receive() as theirs:
                yield ours, theirs, tasks
            tasks.cancel_scope.cancel()

    return connect


async def echo(link, ask):
    return ask.request


def running(stream, tasks):
    link = Link(FrameStream(stream), b"", "member")
    tasks.start_soon(link.run, None, echo)
    return link


def test_asks_of_every_size_cross_in_both_directions_at_once(connected):
    sizes = [0, 1, 2**14, 2**16 - 1, 2**16, 2**17 + 1, limits.FRAME_BYTES - 100]
    answered = []

    async def ask(link, request):
        answered.append(await link.ask(request) == request)

    async def main():
        async with connected() as (ours, theirs, tasks), anyio.create_task_group() as asking:
            for link in (running(ours, tasks), running(theirs, tasks)):
                for size in sizes:
                    asking.start_soon(ask, link, os.urandom(size))

    anyio.run(main)
    assert answered == [True] * 2 * len(sizes)


def test_a_link_ends_when_its_peer_does_not_read(connected):
    async def main():
        async with connected() as (ours, _, tasks):
            link, sent = running(ours, tasks), 0
            while not link.ended and sent < 2 * limits.BACKLOG_BYTES:
                link.send(Answer(number=0, outcome=bytes(limits.MIB)))
                sent += limits.MIB
                await anyio.lowlevel.checkpoint()
            assert (link.ended, sent >= limits.BACKLOG_BYTES) == ("not_reading", True)

    anyio.run(main)


def test_an_ask_fails_when_the_peer_hangs_up(connected):
    async def main():
        async with connected() as (ours, theirs, tasks):
            link = running(ours, tasks)
            tasks.start_soon(theirs.aclose)
            with refused("no_answer"):
                await link.ask(b"request")
            assert link.ended == "closed"

    anyio.run(main)


def test_what_a_peer_sent_before_it_hung_up_outlives_a_failed_write():
    async def main():
        ours, theirs = socket.socketpair()
        async with await SocketStream.take_over(ours) as stream:
            with theirs:
                theirs.sendall(b"!flushed 1\n")
            stream.extra(StreamAttribute.write_now)(b"too late")
            return await stream.receive()

    assert anyio.run(main) == b"!flushed 1\n"
