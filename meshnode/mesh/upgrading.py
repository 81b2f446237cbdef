"""Lets members compare their versions and clocks, and fetch each other's code for `meshnode upgrade`."""

from dataclasses import dataclass

from meshnode import __version__
from meshnode.core.wording import explain
from meshnode.errors import Refused
from meshnode.mesh.members import Members
from meshnode.mesh.routes import Routes
from meshnode.net.frames import Enquiry, FetchCode, Outcome, PackedCode, Vitals
from meshnode.runtime.world import World


def own_vitals(world: World) -> Vitals:
    code = world.release.id if world.release else None
    return Vitals(clock=max(0, round(world.clock.wall())), version=__version__, code=code)


@dataclass(eq=False, repr=False)
class Upgrader:
    """Tells members which version this node runs, hands them its code, and fetches theirs."""

    _world: World
    _members: Members
    _routes: Routes

    async def fetch(self, machine: bytes) -> PackedCode:
        """Return the code that a full member runs. It needs a direct link."""
        name = self._members.name(machine)
        if not self._members.now.is_full(machine):
            raise Refused("limited_member", f"{name} is a limited member, so its code is not taken. Ask a full one.")
        try:
            code = (await self._routes.ask(machine, FetchCode())).code
        except Refused as refusal:
            if refusal.code in ("no_route", "no_answer"):
                message = f"There is no direct link to {name}. Check that it is on, or name another machine."
                raise Refused("unreachable", message) from refusal
            raise Refused(refusal.code, explain(refusal.code, name)) from refusal
        if code is None:
            raise Refused("no_code", f"{name} has no code to give. Name another machine.")
        return code

    async def hand_over_code(self, request: FetchCode, machine: bytes) -> Outcome:
        own = self._world.release
        if own is None:
            return Outcome()
        return Outcome(code=PackedCode(id=own.id, version=own.version, wheel=own.wheel, constraints=own.constraints))

    async def tell_vitals(self, request: Enquiry, machine: bytes) -> Outcome:
        return Outcome(vitals=own_vitals(self._world))
