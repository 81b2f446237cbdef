"""Writes the owner's log."""

import math
from sqlite3 import Connection

import anyio
from anyio.abc import TaskGroup

from meshnode.core import limits
from meshnode.node.jobs import Job
from meshnode.node.world import World
from meshnode.store import owner
from meshnode.store.owner import Kind, Line


class Journal:
    def __init__(self, world: World, tasks: TaskGroup) -> None:
        self._world = world
        self._unwritten: list[Line] = []
        self._refused_at: dict[str, float] = {}
        self._writing = Job(tasks, self.flush, gather=limits.JOURNAL_DELAY)

    def write(self, db: Connection, event: Kind, detail: str) -> None:
        """In the transaction of the deed itself."""
        owner.add_line(db, Line(self._world.clock.wall(), event, detail))

    def note(self, event: Kind, detail: str) -> None:
        """A refusal that keeps coming is noted now and then, or a stranger could push all else out of the log."""
        if event == "refusal":
            now = anyio.current_time()
            if now - self._refused_at.get(detail, -math.inf) < limits.REFUSAL_GAP:
                return
            self._refused_at = {**dict(list(self._refused_at.items())[-limits.BATCH_ITEMS :]), detail: now}
        self._unwritten.append(Line(self._world.clock.wall(), event, detail))
        self._writing.poke()

    async def flush(self) -> None:
        """On a full disk they are lost."""
        lines, self._unwritten = self._unwritten, []
        if lines:
            await self._world.database.run(owner.add_lines, lines)
