"""Whether the node can commit, and has room under its quota."""

from meshnode.core import limits
from meshnode.core.wording import Check
from meshnode.runtime.world import World
from meshnode.store import facts, totals
from meshnode.thin.errors import Refused


async def store(world: World) -> Check:
    try:
        await world.database.run(facts.put, "checked_at", round(world.clock.wall() * 1000))
        waiting = await world.database.run(totals.overall, "bytes")
    except Refused as refusal:
        cure = "Make room on the disk, then run `meshnode down` and `meshnode up`."
        return Check("store", False, f"The node can't write to its mail store: {refusal.__cause__}.", cure)
    detail = f"Waiting mail takes {waiting // limits.MIB} of its {limits.STORE_BYTES // limits.MIB} MiB."
    if waiting + limits.ENVELOPE_BYTES > limits.STORE_BYTES:
        cure = "Read it with `meshnode inbox --as AGENT`, or take back what `meshnode sent` shows as queued."
        return Check("store", False, f"{detail} New mail is refused.", cure)
    return Check("store", True, f"The node can write to its mail store. {detail}")
