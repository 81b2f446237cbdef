"""All of the node's own checks."""

from meshnode.core.wording import Check
from meshnode.mesh.upgrading import own_vitals
from meshnode.node.doctor import peers
from meshnode.node.doctor.damage import damage
from meshnode.node.doctor.store import store
from meshnode.node.doctor.survey import survey
from meshnode.node.doctor.waiting_mail import waiting_mail
from meshnode.node.doctor.wakes import wakes
from meshnode.node.node import Node


async def examine(node: Node, *, local: bool = False) -> list[Check]:
    """`local` leaves the other machines out."""
    members = node.members
    visits = [] if local else await survey(node)  # first, since it may be how we learn of our removal
    checks = [await store(node.world), await damage(node.world.database), *node.alarms.current()]
    if members.me in members and not local:
        checks += [*peers.members(visits), *peers.clocks(visits)]
        checks += peers.versions(visits, own_vitals(node.world), members.own_name)
    return checks + await wakes(node) + await waiting_mail(node)
