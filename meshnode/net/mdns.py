"""Finds members on the local network by mDNS. A stranger sees only random names and a record that it can't read."""

import logging
import math
import secrets
from collections.abc import Mapping

import anyio
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox
from zeroconf import BadTypeInNameException, DNSQuestionType, IPVersion, ServiceStateChange
from zeroconf.asyncio import AsyncServiceBrowser, AsyncServiceInfo, AsyncZeroconf

from meshnode.core import limits
from meshnode.core.endpoints import host_of
from meshnode.core.wire import decode, encode
from meshnode.errors import Refused
from meshnode.net.interfaces import assigned_ipv4
from meshnode.net.network import Beacon, Finder, Found

log = logging.getLogger(__name__)
logging.getLogger("zeroconf").setLevel(logging.CRITICAL)  # it logs every vanished address as an error

SERVICE = "_meshnode._tcp.local."
_PIECE_BYTES = 240  # a TXT string holds 255
_INTERFACES = 16  # Linux lets a socket join 20 multicast groups
_LOOKUP_MILLISECONDS = 3000
_LOOKUPS = 64


class Mdns(Finder):
    """The finder that announces this machine's encrypted beacon by multicast, and listens for the others'."""

    source = "mdns"

    async def run(self, secret: bytes, own: Beacon, found: Found) -> None:
        # An address may have gone just now, and a transport's own address may have no interface.
        addresses = sorted(assigned_ipv4().intersection(map(host_of, own.endpoints)))[:_INTERFACES]
        if not addresses:
            return
        zeroconf = AsyncZeroconf(interfaces=addresses, ip_version=IPVersion.V4Only)
        try:
            name = secrets.token_hex(8)
            service = AsyncServiceInfo(
                SERVICE,
                f"{name}.{SERVICE}",
                server=f"{name}.local.",
                # The real port and addresses are encrypted, or each network would learn our addresses on the others.
                port=0,
                parsed_addresses=["0.0.0.0"],
                properties=_lock(own, secret),
            )
            # A random name needs no probing for conflicts.
            await zeroconf.async_register_service(service, cooperating_responders=True)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_keep_announcing, zeroconf, service)
                await _browse(zeroconf, secret, found)
        finally:
            with anyio.CancelScope(shield=True):
                await zeroconf.async_close()


async def _keep_announcing(zeroconf: AsyncZeroconf, service: AsyncServiceInfo) -> None:
    """Repeat the announcement.

    zeroconf announces only in the first seconds, when a network that was just joined may still drop packets.
    """
    settled_at = anyio.current_time() + limits.ROAMING
    while True:
        await anyio.sleep(limits.ROAMING_BEACONS if anyio.current_time() < settled_at else limits.BEACON_INTERVAL)
        zeroconf.zeroconf.async_send(zeroconf.zeroconf.generate_service_broadcast(service, None))


async def _browse(zeroconf: AsyncZeroconf, secret: bytes, found: Found) -> None:
    announce, announced = anyio.create_memory_object_stream[str](math.inf)
    lookups = anyio.Semaphore(_LOOKUPS)

    def on_change(name: str, state_change: ServiceStateChange, **_: object) -> None:
        if state_change is not ServiceStateChange.Removed:
            announce.send_nowait(name)

    async def look_up(name: str) -> None:
        try:
            service = AsyncServiceInfo(SERVICE, name)
            await service.async_request(zeroconf.zeroconf, _LOOKUP_MILLISECONDS, DNSQuestionType.QM)
            await found(_unlock(service.properties, secret))
        except (CryptoError, Refused, BadTypeInNameException):
            log.debug("ignored an mDNS record of another mesh")
        finally:
            lookups.release()

    # Answers by multicast, since a unicast one reaches only one of the programs that share the port.
    browser = AsyncServiceBrowser(zeroconf.zeroconf, SERVICE, [on_change], question_type=DNSQuestionType.QM)
    with announce, announced:
        try:
            async with anyio.create_task_group() as tasks:
                async for name in announced:
                    await lookups.acquire()
                    tasks.start_soon(look_up, name)
        finally:
            with anyio.CancelScope(shield=True):
                await browser.async_cancel()


def _lock(beacon: Beacon, secret: bytes) -> dict[bytes, bytes]:
    """Encrypt a beacon, and cut it into the values of a TXT record."""
    box = bytes(SecretBox(secret).encrypt(encode(beacon)))
    return {b"%d" % n: box[start : start + _PIECE_BYTES] for n, start in enumerate(range(0, len(box), _PIECE_BYTES))}


def _unlock(pieces: Mapping[bytes, bytes | None], secret: bytes) -> Beacon:
    box = b"".join(pieces.get(b"%d" % n) or b"" for n in range(len(pieces)))
    return decode(Beacon, SecretBox(secret).decrypt(box))
