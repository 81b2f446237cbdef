"""Tries every other member afresh, and asks those that answer for their vitals."""

from dataclasses import dataclass

import anyio

from meshnode.core import limits
from meshnode.net.frames import Enquiry, Vitals
from meshnode.node.node import Node
from meshnode.thin.errors import Refused


@dataclass
class Visit:
    name: str
    problem: str | None = None  # why it can't be reached
    vitals: Vitals | None = None  # only over a direct link
    ahead: float = 0  # by how much its clock leads ours


async def survey(node: Node) -> list[Visit]:
    members = node.members
    visits = {machine: Visit(members.name(machine)) for machine in sorted(members.others, key=members.name)}
    async with anyio.create_task_group() as tasks:
        for machine, visit in visits.items():
            tasks.start_soon(_visit, node, machine, visit)
    return list(visits.values())


async def _visit(node: Node, machine: bytes, visit: Visit) -> None:
    if node.links.to(machine) and await _enquire(node, machine, visit):
        return
    # The last failure may be a minute old.
    node.dialler.failures.pop(machine, None)
    node.dialler.try_now(machine)
    with anyio.move_on_after(limits.DOCTOR_DIAL):
        while not (node.links.to(machine) or machine in node.dialler.failures):  # noqa: ASYNC110
            await anyio.sleep(limits.DOCTOR_POLL)
    if node.links.to(machine):
        visit.problem = None if await _enquire(node, machine, visit) else "it is linked, but its node doesn't answer"
    elif not node.routes.exists(machine):
        visit.problem = node.dialler.failures.get(machine, "no answer")


async def _enquire(node: Node, machine: bytes, visit: Visit) -> bool:
    """Whether it has answered."""
    clock = node.world.clock
    with anyio.move_on_after(limits.DOCTOR_WAIT):
        asked_at = clock.wall()
        try:
            visit.vitals = (await node.routes.ask(machine, Enquiry())).vitals
        except Refused as refusal:
            return refusal.reason not in ("no_answer", "no_route")
        if visit.vitals:
            visit.ahead = visit.vitals.clock - (asked_at + clock.wall()) / 2
        return True
    return False
