"""The owner's switches, rules for folders and standing instructions, kept in step with the store."""

import os
from sqlite3 import Connection

from meshnode.core.controls import DEFAULT_INSTRUCTION, AttachMode, parse_attach_mode
from meshnode.node.journal import Journal
from meshnode.node.signals import Event
from meshnode.node.world import World
from meshnode.store import facts, owner
from meshnode.store.owner import Whose
from meshnode.thin.errors import Refused


class Controls:
    def __init__(self, world: World, journal: Journal) -> None:
        self.paused = False
        self.guests_off = False
        self.folder_rules: dict[bytes, AttachMode] = {}
        self.instructions: dict[Whose, str] = {}
        self.changed = Event[()]()
        self._database = world.database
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

    def attachment(self, choice: str | None, folder: bytes | None) -> AttachMode:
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
        self.changed.emit()
        await self._database.run(facts.put, "guests_off" if guests_only else "paused", int(off))

    async def rule(self, folder: bytes, attachment: AttachMode | None) -> None:
        await self._database.run(owner.put_folder_rule, folder, attachment)
        self.folder_rules = await self._database.run(owner.folder_rules)
        self._journal.note("grant", f"the rule for {folder.decode(errors='replace')} is {attachment or 'removed'}")
        self.changed.emit()

    async def instruct(self, whose: Whose, text: str | None) -> None:
        await self._database.run(owner.put_instruction, whose, text)
        self.instructions = await self._database.run(owner.instructions)
