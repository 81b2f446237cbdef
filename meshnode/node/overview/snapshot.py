"""One look at the mesh."""

from dataclasses import asdict

from meshnode.core import limits
from meshnode.node.actions import reports
from meshnode.node.actions.reports import Report
from meshnode.node.node import Node
from meshnode.node.overview import headlines
from meshnode.node.overview.stuck import stuck
from meshnode.store import history, sent


async def snapshot(node: Node) -> Report:
    revision = node.activity.revision  # taken first, so that a change during the look brings another
    messages, waiting = await _newest_messages(node), await stuck(node)
    peers = reports.of_peers(node)
    paths = {node.directory.name(key): _path_to(node, key) for key in node.directory.everyone()}
    no_path = {"path": None, "round_trip_ms": None}
    return {
        "revision": revision,
        "name": node.members.own_name,
        "paused": node.controls.paused,
        "guests_off": node.controls.guests_off,
        "alarms": [asdict(alarm) for alarm in node.alarms.current()],
        "machines": [{**machine, **paths.get(machine["name"], no_path)} for machine in peers["machines"]],
        "agents": peers["agents"],
        "messages": messages,
        "stuck": waiting,
    }


def _path_to(node: Node, machine: bytes) -> Report:
    seconds = node.paths.round_trips.get(machine)
    return {"path": node.paths.kind(machine), "round_trip_ms": None if seconds is None else round(seconds * 1000, 1)}


async def _newest_messages(node: Node) -> list[Report]:
    """Mail between two agents of this machine is given once, as it was received."""
    outgoing, received = await node.world.database.run(
        lambda db: (sent.latest(db, None, limits.WATCHED), history.newest_received(db))
    )
    lines = {each.id: (each.sent_at, headlines.of_sent(node, each)) for each in outgoing}
    lines |= {each.id: (each.born_at, headlines.of_received(node, each)) for each in received}
    return [line for _, line in sorted(lines.values(), key=lambda pair: -pair[0])][: limits.WATCHED]
