"""Calls by `meshnode watch`."""

from meshnode.node.actions.addressing import find_id
from meshnode.node.actions.reports import Report
from meshnode.node.control.call import CallAs, Context
from meshnode.node.overview.journey import journey
from meshnode.node.overview.snapshot import snapshot

_OWNERS = "`watch` shows everyone's mail, held mail too, and so is for a person."


class Overview(CallAs):
    """Given the revision that the caller has, it answers once there is news."""

    call = "overview"
    after: int | None = None

    async def run(self, context: Context) -> Report:
        self.require_owner(context, _OWNERS)
        node = context.node
        if self.after is None:
            await node.dialler.settled()
        else:
            await node.activity.wait_past(self.after)
        await node.paths.measure()
        return await snapshot(node)


class Journey(CallAs):
    call = "journey"
    id: str

    async def run(self, context: Context) -> Report:
        self.require_owner(context, _OWNERS)
        return await journey(context.node, await find_id(context.node.world.database, self.id, "inbox", "sent"))
