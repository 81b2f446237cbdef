"""Calls about the network."""

from dataclasses import asdict

from meshnode.net.network import reach
from meshnode.node import settings
from meshnode.node.actions.reports import Report
from meshnode.node.control.call import Call, Context
from meshnode.node.doctor.network import network_checks
from meshnode.thin.errors import Refused


class Addresses(Call):
    """Takes up the manual addresses in the settings, and tries those of one machine."""

    call = "addresses"
    machine: str | None = None

    async def run(self, context: Context) -> Report:
        node = context.node
        machine = node.members.now.find(self.machine) if self.machine else None
        if machine == node.members.me:
            raise Refused("own_machine", "That is this machine. Set its address on the machines that can't find it.")
        node.dialler.use_addresses(settings.load(context.home).addresses)
        if machine is None:
            return {}
        try:
            await reach(context.node.world.network, node.hints.manual(machine), node.members.card(machine).tls_key)
        except Refused as refusal:
            return {"reached": False, "problem": str(refusal)}
        return {"reached": True}


class NetworkChecks(Call):
    call = "network_checks"

    async def run(self, context: Context) -> Report:
        return {"checks": [asdict(each) for each in await network_checks(context.node)]}
