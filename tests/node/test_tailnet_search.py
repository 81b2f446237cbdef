"""The search of a tailnet that is too large to build for real."""

import errno
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest
import trio

from meshnode.core import limits
from meshnode.core.endpoints import host_of
from meshnode.mesh.discovery import Discovery
from meshnode.net.transports.tailscale import Status, TailnetSearch
from tests.sim.simulation import simulated

US, COLLEAGUE = 1, 2


class Company:
    """Colleagues' devices, of which every other one drops our packets. It is both the tailnet and the network."""

    def __init__(self, machine, size):
        self.probes = []  # as (time, endpoint)
        self.silent = set()
        self._host = machine.host
        self._peers = {}
        for number in range(size):
            address = self.add(f"pc-{number}", COLLEAGUE)
            if number % 2:
                self.silent.add(address)
        node = machine.node
        world = replace(node.world, finders=[TailnetSearch(self, self)])
        self.search = node.discovery = Discovery(world, node.tasks, node.members, node.hints, node.links, node.dialler)

    def add(self, name, owner):
        address = "100.64.{}.{}".format(*divmod(len(self._peers) + 1, 250))
        self._peers[name] = {"HostName": name, "UserID": owner, "TailscaleIPs": [address], "Online": True}
        return address

    @property
    def status(self):
        return Status(BackendState="Running")

    async def look(self, *, peers=False):
        return Status(BackendState="Running", Self={"UserID": US}, Peer=self._peers)

    async def dial(self, endpoint):
        self.probes.append((trio.current_time(), endpoint))
        if host_of(endpoint) in self.silent:
            await trio.sleep_forever()
        if endpoint not in self._host.wires.hosts:
            raise OSError(errno.ECONNREFUSED, "Connection refused")
        return await self._host.dial(endpoint)


async def part(sim, desk, laptop, endpoint):
    """Afterwards neither knows where the other is."""
    for machine in (desk, laptop):
        await machine.stop()
    desk.endpoint, laptop.endpoint = "elsewhere:7411", endpoint
    for machine in (desk, laptop):
        await machine.start()
    await sim.settle()
    assert not desk.node.links.to(laptop.key)


@pytest.mark.parametrize(("name", "owner", "port"), [("laptop", COLLEAGUE, 7413), ("thinkpad", US, 7411)])
@simulated
async def test_a_likely_device_is_found_at_once_among_hundreds(sim, name, owner, port):
    desk, laptop = await sim.mesh("desk", "laptop")
    await part(sim, desk, laptop, f"100.64.2.1:{port}")
    company = Company(desk, 500)
    assert company.add(name, owner) == "100.64.2.1"
    company.search.network_changed()
    await sim.settle(5)
    assert desk.node.links.to(laptop.key)
    await sim.settle(limits.HOUR)
    assert len(company.probes) < 25


@simulated
async def test_a_search_that_finds_nobody_stays_gentle(sim):
    desk, laptop = await sim.mesh("desk", "laptop")
    await laptop.stop()
    company = Company(desk, 200)
    company.search.network_changed()
    await sim.settle(limits.HOUR)

    assert all(later - earlier > 0.99 * limits.SWEEP_GAP for (earlier, _), (later, _) in pairwise(company.probes))
    probed = Counter(endpoint for _, endpoint in company.probes)
    assert len(probed) == 200, "one port of each"
    assert set(probed.values()) == {1}


@simulated
async def test_nothing_is_probed_while_every_member_is_linked_or_has_a_known_address(sim):
    desk, laptop = await sim.mesh("desk", "laptop")
    company = Company(desk, 20)
    company.search.network_changed()
    await sim.settle(limits.HOUR)
    await desk.node.dialler.learn(laptop.key, "roster", [company.add("laptop", US) + ":7411"])
    await laptop.stop()
    await sim.settle(limits.HOUR)
    assert company.probes == []


@simulated
async def test_a_device_of_ours_that_was_silent_at_first_is_soon_tried_again(sim):
    desk, laptop = await sim.mesh("desk", "laptop")
    await part(sim, desk, laptop, "100.64.0.1:7412")
    company = Company(desk, 0)
    company.silent.add(company.add("thinkpad", US))
    company.search.network_changed()
    await sim.settle(limits.DIAL_TIMEOUT + 1)
    company.silent.clear()
    await sim.settle()
    assert desk.node.links.to(laptop.key)
