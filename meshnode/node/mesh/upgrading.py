"""Hands this node's code to a member that asks, and asks a full member for its own."""

from meshnode.core.wording import explain
from meshnode.net.frames import FetchCode, Outcome, PackedCode
from meshnode.node.mesh.members import Members
from meshnode.node.mesh.routes import Routes
from meshnode.node.world import World
from meshnode.thin.errors import Refused


class Upgrader:
    def __init__(self, world: World, members: Members, routes: Routes) -> None:
        self._release = world.release
        self._members = members
        self._routes = routes
        routes.servers[FetchCode] = self._serve

    async def fetch(self, machine: bytes) -> PackedCode:
        name = self._members.name(machine)
        if not self._members.now.is_full(machine):
            raise Refused("limited_member", f"{name} is a limited member, so its code is not taken. Ask a full one.")
        try:
            code = (await self._routes.ask(machine, FetchCode())).code
        except Refused as refusal:
            if refusal.reason in ("no_route", "no_answer"):
                message = f"There is no direct link to {name}. Check that it is on, or name another machine."
                raise Refused("unreachable", message) from refusal
            raise Refused(refusal.reason, explain(refusal.reason, name)) from refusal
        if code is None:
            raise Refused("no_code", f"{name} has no code to give. Name another machine.")
        return code

    async def _serve(self, request: FetchCode, machine: bytes) -> Outcome:
        own = self._release
        if own is None:
            return Outcome()
        return Outcome(code=PackedCode(id=own.id, version=own.version, wheel=own.wheel, constraints=own.constraints))
