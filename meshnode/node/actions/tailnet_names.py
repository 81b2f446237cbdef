"""A machine's name on the tailnet, which need not be its name in the mesh."""

from meshnode.core.addresses import tidy
from meshnode.core.endpoints import host_of, on_tailnet
from meshnode.node.node import Node
from meshnode.thin.errors import Refused


async def with_mesh_name(node: Node, address: str) -> str:
    """Our own Tailscale says which device is meant. A name in the mesh goes before a short one on the tailnet."""
    members, tailnet = node.members, node.world.network.tailnet
    agent, _, typed = tidy(address).partition("@")
    if not typed or not tailnet or not tailnet.status.running or members.now.has_name(typed):
        return address
    device = (await tailnet.look(peers=True)).named(typed)
    if not device:
        return address
    places = {members.name(machine): node.hints.endpoints(machine) for machine in members.others}
    places[members.own_name] = node.world.network.endpoints()
    there = sorted(name for name, each in places.items() if not set(device.addresses).isdisjoint(map(host_of, each)))
    short = typed.partition(".")[0]
    if len(there) == 1:
        return f"{agent}@{there[0]}"
    if there and short not in there:
        raise Refused("ambiguous_machine", f"More than one node runs on {typed}. Write {' or '.join(there)}.")
    if not there and any(map(on_tailnet, places.get(short, ()))):
        raise Refused("no_such_machine", f"{typed} is not in this mesh. The member named {short} is another machine.")
    return f"{agent}@{short}"
