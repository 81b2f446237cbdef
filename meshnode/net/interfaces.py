"""Finds this machine's addresses that are worth telling another machine, and notices when they may have changed."""

import ipaddress
import re
import socket
import sys
from contextlib import suppress

import psutil

# These are loopback and the bridges to local containers and virtual machines, whose addresses are the same everywhere.
# macOS numbers those from bridge100; its bridge0 is Thunderbolt, which does lead to other machines.
_INWARD = re.compile(r"lo\d*$|br-[0-9a-f]{12}$|bridge1\d\d$|docker|virbr|podman|cni|lxcbr|lxdbr|incusbr|vmnet|vboxnet")

_LINKS_AND_ADDRESSES = 0x111  # netlink's groups for links, and for IPv4 and IPv6 addresses


class Announcements:
    """Listens to Linux's reports of changed interfaces, so that an idle node needn't keep listing them."""

    def __init__(self) -> None:
        self._netlink: socket.socket | None = None
        if sys.platform == "linux":
            with suppress(OSError):  # a sandbox may forbid it
                netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.NETLINK_ROUTE)
                netlink.bind((0, _LINKS_AND_ADDRESSES))
                self._netlink = netlink

    def rule_out_a_change(self) -> bool:
        """Return True only if it is certain that no interface has changed since the last call."""
        quiet = True
        try:
            while self._netlink and self._netlink.recv(1):
                quiet = False
        except OSError as error:  # any other error means that reports were lost
            return quiet and isinstance(error, BlockingIOError)
        return False


def usable_addresses() -> list[str]:
    """Return the addresses at which another machine may reach this one, IPv4 first.

    A link-local IPv6 address is left out. It is useless without its scope, which differs between machines.
    """
    running = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    found = {
        ipaddress.ip_address(address.address)
        for name, addresses in psutil.net_if_addrs().items()
        if name.partition(":")[0] in running and not _INWARD.match(name.partition(":")[0])
        for address in addresses
        if address.family in (socket.AF_INET, socket.AF_INET6)
    }
    usable = [ip for ip in found if not ip.is_loopback and not (ip.version == 6 and ip.is_link_local)]
    return [str(ip) for ip in sorted(usable, key=lambda ip: (ip.version, ip.is_link_local, ip.packed))]


def assigned_ipv4() -> set[str]:
    """Return every IPv4 address of every interface, usable or not."""
    return {
        each.address
        for addresses in psutil.net_if_addrs().values()
        for each in addresses
        if each.family == socket.AF_INET
    }
