"""Writes the owner's log.

The owner's switches, rules for folders and standing instructions, kept in step with the store.
"""

import math
import os
from sqlite3 import Connection
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from meshnode.core import limits
from meshnode.core.controls import DEFAULT_INSTRUCTION, AttachMode, parse_attach_mode
from meshnode.runtime.jobs import Job
from meshnode.runtime.world import World
from meshnode.store import facts, owner
from meshnode.store.owner import Kind, Line, Whose
from meshnode.thin.errors import Refused

if TYPE_CHECKING:
    from meshnode.node.dispatch import Dispatcher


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


class Controls:
    def __init__(self, world: World, dispatcher: "Dispatcher", journal: Journal) -> None:
        self.paused = False
        self.guests_off = False
        self.folder_rules: dict[bytes, AttachMode] = {}
        self.instructions: dict[Whose, str] = {}
        self._database = world.database
        self._dispatcher = dispatcher
        self._journal = journal
        self._usual = AttachMode("wake" if world.preferences.attach_by_default else "off")

    async def load(self) -> None:
        def load(db: Connection) -> None:
            self.paused, self.guests_off = bool(facts.get(db, "paused", 0)), bool(facts.get(db, "guests_off", 0))
            self.folder_rules, self.instructions = owner.folder_rules(db), owner.instructions(db)

        await self._database.run(load)

    def require_unpaused(self) -> None:
        if self.paused:
            raise Refused("paused", "This machine's owner has paused meshnode. Mail is kept until `meshnode resume`.")

    def attach_mode(self, choice: str | None, folder: bytes | None) -> AttachMode:
        """A session's own choice goes before the rule of the nearest folder, and that before the setting."""
        if choice:
            return parse_attach_mode(choice)
        ruled = self.ruling_folder(folder)
        return self.folder_rules[ruled] if ruled else self._usual

    def ruling_folder(self, folder: bytes | None) -> bytes | None:
        above = (each for each in self.folder_rules if folder and (folder + b"/").startswith(os.path.join(each, b"")))
        return max(above, key=len, default=None)

    def instruction(self, machine: bytes, agent: str, of_its_share: str = "") -> str:
        own = self.instructions.get((machine, agent)) or self.instructions.get((machine, ""))
        return own or of_its_share or self.instructions.get((b"", ""), DEFAULT_INSTRUCTION)

    async def switch(self, *, off: bool, guests_only: bool) -> None:
        """It is off at once, even if the disk then fails to record that."""
        if off != (self.guests_off if guests_only else self.paused):
            self._journal.note("control", f"{'guests' if guests_only else 'meshnode'} {'paused' if off else 'resumed'}")
        if guests_only:
            self.guests_off = off
        else:
            self.paused = off
        self._dispatcher.controls_changed()
        await self._database.run(facts.put, "guests_off" if guests_only else "paused", int(off))

    async def rule(self, folder: bytes, attach_mode: AttachMode | None) -> None:
        await self._database.run(owner.put_folder_rule, folder, attach_mode)
        self.folder_rules = await self._database.run(owner.folder_rules)
        self._journal.note("grant", f"the rule for {folder.decode(errors='replace')} is {attach_mode or 'removed'}")
        self._dispatcher.controls_changed()

    async def instruct(self, whose: Whose, text: str | None) -> None:
        await self._database.run(owner.put_instruction, whose, text)
        self.instructions = await self._database.run(owner.instructions)
