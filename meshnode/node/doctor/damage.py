"""Whether any row of the store is, or was, damaged."""

import anyio

from meshnode.core import limits
from meshnode.core.wording import Check
from meshnode.store.damage import tables
from meshnode.store.damage.tables import FILE
from meshnode.store.database import Database
from meshnode.thin.errors import Refused


async def damage(database: Database) -> Check:
    try:
        with anyio.move_on_after(limits.DOCTOR_SWEEP) as sweep:
            await database.sweeper.sweep_all()
        counts, known = await database.run(tables.set_aside_counts), await database.run(tables.owner_knows)
    except Refused as refusal:
        return Check("damage", False, f"It can't be checked: {refusal}", "Mend that, then run `meshnode doctor` again.")
    if not counts:
        return Check("damage", True, f"{'The newest' if sweep.cancelled_caught else 'All'} stored rows are sound.")
    detail = "The store was recovered from a damaged file. " if counts.pop(FILE, 0) else ""
    listed = ", ".join(f"{count} of {source}" for source, count in sorted(counts.items()))
    detail = (detail + (f"Damaged rows are kept in the table set_aside: {listed}." if counts else "")).strip()
    if known:
        return Check("damage", True, f"{detail} The owner has read the notice.")
    return Check("damage", False, detail, "Have the disk checked, and read the notice with `meshnode inbox`.")
