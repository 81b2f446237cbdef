"""Connects one Gemini CLI config folder, and undoes that."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from meshnode.clients.gemini import policies, scripts, wiring
from meshnode.clients.gemini.settings import SettingsFile, editable
from meshnode.clients.records import Record, Records
from meshnode.thin import gemini_hooks
from meshnode.thin.home import Home


@dataclass(frozen=True)
class GeminiRecord(Record):
    settings_before: str | None
    settings_after: str
    wakes: bool  # the experimental settings are ours
    made_folders: list[str]


RECORDS = Records("gemini", GeminiRecord)


class Account:
    def __init__(self, home: Home, config_dir: Path) -> None:
        self.config_dir = config_dir
        self.settings = SettingsFile(config_dir)
        self.tools_policy = policies.tools_file(config_dir)
        self.wake_policy = policies.wake_file(config_dir)
        self._home = home

    def allows_tools(self) -> bool:
        return policies.holds(self.tools_policy, policies.allow_tools())

    def wakes(self) -> bool:
        text = editable(self.settings.text())
        return self.wake_policy.exists() and gemini_hooks.has_wake_settings(text)

    def other_home(self) -> Home | None:
        named = wiring.scripts_of(editable(self.settings.text()))
        if named is None or named.resolve() == scripts.folder(self._home).resolve():
            return None
        return Home(str(named.parent.parent))

    def connect(self, *, allow_tools: bool, wakes: bool) -> None:
        """It starts from the settings as they would be without us, so that one record undoes any number of these."""
        earlier = RECORDS.load(self.other_home() or self._home, self.config_dir)
        before = self._without_wiring(earlier)
        wanted = [path for path, agreed in ((self.tools_policy, allow_tools), (self.wake_policy, wakes)) if agreed]
        after = wiring.add(editable(before), scripts.folder(self._home), wanted, wakes=wakes)
        made = {str(folder) for folder in (self.config_dir, self.tools_policy.parent) if not folder.exists()}
        made.update(earlier.made_folders if earlier else ())
        scripts.write(self._home)
        RECORDS.save(self._home, GeminiRecord(str(self.config_dir), before, after, wakes, sorted(made, reverse=True)))
        try:
            self.settings.write(after)
            self._write_policies(wanted)
        except OSError:
            if earlier is None:
                with suppress(OSError):
                    self.disconnect()
            raise

    def disconnect(self) -> bool:
        record = RECORDS.load(self._home, self.config_dir)
        if record is None:
            return False
        # If another home has connected it since, the wiring is that one's.
        if self.config_dir.is_dir() and not self.other_home():
            self.settings.write(self._without_wiring(record))
            self._write_policies([])
            for folder in record.made_folders:
                with suppress(OSError):  # it holds something else by now
                    os.rmdir(folder)
        RECORDS.remove(self._home, self.config_dir)
        if not RECORDS.config_dirs(self._home):
            shutil.rmtree(scripts.folder(self._home), ignore_errors=True)
        return True

    def _without_wiring(self, record: GeminiRecord | None) -> str | None:
        text = self.settings.text()
        if record and text == record.settings_after:
            return record.settings_before
        if text is None or text != editable(text):
            return text
        original = editable(record.settings_before if record else None)
        return wiring.remove(text, original, [self.tools_policy, self.wake_policy], wakes=bool(record and record.wakes))

    def _write_policies(self, wanted: list[Path]) -> None:
        waiter = policies.allow_waiter(gemini_hooks.waiter_command(self._home))
        for path, rule in ((self.tools_policy, policies.allow_tools()), (self.wake_policy, waiter)):
            if path in wanted:
                policies.write(path, rule)
            elif path.exists():
                path.unlink()
