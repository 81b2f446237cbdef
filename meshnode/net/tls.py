"""The TLS key, and the certificate that TLS wants around it. Only the key is ever checked.

Serves a listening socket so that no one connection, and no flood of them, can end the node.

A connection from which only so many bytes are taken, until we know who is there.

The real network: TLS 1.3 over TCP.
"""

import asyncio
import datetime
import errno
import logging
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

import anyio
from anyio.abc import ByteStream, SocketAttribute
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from meshnode.core import limits
from meshnode.core.endpoints import join_endpoint, lan_first, split_endpoint
from meshnode.net.interfaces import Announcements, usable_addresses
from meshnode.net.network import Dialled
from meshnode.net.streams import Rationed as Rationed
from meshnode.net.streams import StreamAttribute, TcpStream, TlsStream
from meshnode.net.tailnet import Tailnet
from meshnode.thin.errors import Refused

log = logging.getLogger(__name__)


def new_certificate() -> bytes:
    """A private key and its certificate. P-256, because the LibreSSL in Apple's curl has no Ed25519."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "node")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.datetime(2000, 1, 1),
        not_valid_after=datetime.datetime(9999, 12, 31),
    ).sign(key, hashes.SHA256())
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate.public_bytes(Encoding.PEM)


def key_of_pem(pem: bytes) -> bytes:
    return _public_key(x509.load_pem_x509_certificate(pem))


def key_of_der(der: bytes) -> bytes:
    try:
        return _public_key(x509.load_der_x509_certificate(der))
    except Exception as error:  # whoever answered chose these bytes, and the library's errors share no base
        raise ssl.SSLError("unreadable certificate") from error


def _public_key(certificate: x509.Certificate) -> bytes:
    return certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


class Accepting(Protocol):
    async def accept(self) -> ByteStream: ...


async def accept_for_ever(listener: Accepting, handle: Callable[[ByteStream], Awaitable[None]]) -> None:
    async def contained(connection: ByteStream) -> None:
        try:
            await handle(connection)
        except Exception:
            log.exception("a connection failed")

    async with anyio.create_task_group() as tasks:
        while True:
            try:
                tasks.start_soon(contained, await listener.accept())
            except OSError as error:  # out of descriptors, or the caller has gone already
                log.warning("could not accept a connection: %s", error.strerror)
                await anyio.sleep(limits.RETRY_FIRST)


ALPN = "meshnode/1"
_EVERY_ADDRESS = ("", "0.0.0.0", "::")


class TlsNetwork:
    tailnet: Tailnet | None = None

    def __init__(self, pem_path: str, listen: str | None, last_port: int) -> None:
        """Binds at once. Where `listen` leaves the port open, the last one used is tried first."""
        self._host, port = split_endpoint(listen) if listen else ("", 0)
        others = [0] if listen else list(limits.PORTS)
        self._socket = _bind(self._host, [port] if port else [last_port, *others] if last_port else others)
        self.port: int = self._socket.getsockname()[1]
        self._announcements = Announcements()
        self._addresses = usable_addresses()

        self._listening = _context(ssl.PROTOCOL_TLS_SERVER)
        self._listening.load_cert_chain(pem_path)
        self._listening.num_tickets = 0
        self._listening.set_alpn_protocols([ALPN, "http/1.1"])
        self._dialling = _context(ssl.PROTOCOL_TLS_CLIENT)

    def endpoints(self) -> list[str]:
        if self._host in _EVERY_ADDRESS:
            hosts = [host for host in self.addresses() if self._socket.family == socket.AF_INET6 or ":" not in host]
        else:
            hosts = [self._host]
        return lan_first([join_endpoint(host, self.port) for host in hosts])[: limits.ENDPOINTS]

    def addresses(self) -> list[str]:
        return self._addresses

    async def connect(self, host: str, port: int) -> ByteStream:
        try:
            async with await anyio.connect_tcp(host, port) as found:
                connected = found.extra(SocketAttribute.raw_socket).dup()
            return await TcpStream.take_over(connected)
        except OSError as error:
            raise error.__cause__ if isinstance(error.__cause__, OSError) else error from None

    async def dial(self, endpoint: str) -> Dialled:
        try:
            connection = await self.connect(*split_endpoint(endpoint))
        except (Refused, ValueError) as error:  # a peer's hint can have the right shape and still be no address
            raise OSError(errno.EINVAL, "not an address") from error
        try:
            stream = TlsStream(connection, self._dialling, server_side=False)
            return Dialled(stream, key_of_der(await stream.shake_hands()), endpoint)
        except BaseException:
            await anyio.aclose_forcefully(connection)
            raise

    async def serve(self, handle: Callable[[ByteStream], Awaitable[None]]) -> None:
        with self._socket:
            self._socket.setblocking(False)
            await accept_for_ever(self, handle)

    async def accept(self) -> ByteStream:
        await anyio.lowlevel.checkpoint()
        return await TcpStream.take_over((await asyncio.get_running_loop().sock_accept(self._socket))[0])

    async def secure(self, connection: ByteStream) -> ByteStream:
        stream = TlsStream(connection, self._listening, server_side=True)
        await stream.shake_hands()
        return stream

    async def changed(self) -> None:
        while True:
            due = time.time() + limits.NETWORK_POLL
            await anyio.sleep(limits.NETWORK_POLL)
            before = self._addresses
            if not self._announcements.rule_out_a_change():
                self._addresses = usable_addresses()
            if before != self._addresses or abs(time.time() - due) > limits.CLOCK_JUMP:
                return


def wants_download(stream: ByteStream) -> bool:
    """curl asks for HTTP, or for nothing."""
    return stream.extra(StreamAttribute.alpn, ALPN) != ALPN


def _context(protocol: int) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE  # the dialler compares the key with a card or an invite's pin
    context.set_alpn_protocols([ALPN])
    return context


def _bind(host: str, ports: list[int]) -> socket.socket:
    both = host in ("", "::") and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    for port in ports:
        try:
            return socket.create_server((host, port), family=family, dualstack_ipv6=both, backlog=limits.STRANGERS)
        except OSError as error:
            where, cause = join_endpoint(host or "0.0.0.0", port), (error.strerror or "").partition(" (")[0]
    raise Refused(
        "cannot_listen",
        f"Can't listen on {where}: {cause}. Choose another with `meshnode config listen HOST:PORT`.",
    )
