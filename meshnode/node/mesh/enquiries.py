"""Members tell each other their time and their version, when a doctor asks."""

from meshnode import __version__
from meshnode.net.frames import Enquiry, Outcome, Vitals
from meshnode.node.mesh.routes import Routes
from meshnode.node.world import World


def own_vitals(world: World) -> Vitals:
    code = world.release.id if world.release else None
    return Vitals(clock=max(0, round(world.clock.wall())), version=__version__, code=code)


def answer_enquiries(world: World, routes: Routes) -> None:
    async def answer(request: Enquiry, machine: bytes) -> Outcome:
        return Outcome(vitals=own_vitals(world))

    routes.servers[Enquiry] = answer
