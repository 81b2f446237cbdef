"""A home of its own for one run of Gemini CLI, in the run's scratch folder.

The client has no flag for an MCP server, and starts none in a folder whose settings it doesn't load. It also lets a
model read the transcripts in its home. So a run gets only the owner's sign-in, and settings that we have written.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from meshnode.clients import output as printed
from meshnode.clients.gemini import jsonc
from meshnode.clients.gemini.folders import usual_config_dir
from meshnode.clients.gemini.settings import SettingsFile, editable
from meshnode.clients.runs import Order
from meshnode.thin import files
from meshnode.thin.gemini_hooks import FOLDER_NAME

_SIGN_IN = ("oauth_creds.json", "google_accounts.json", "gemini-credentials.json", "installation_id", ".env")
# Who is billed, for which model, and what is reported to whom. None of them grants anything.
_ACCOUNT_SETTINGS = [
    ("security", "auth"),
    ("security", "disableYoloMode"),
    ("billing",),
    ("model",),
    ("modelConfigs",),
    ("privacy",),
    ("telemetry",),
]
_PROJECT = "run"  # the name of the client's folder for it


class RunHome:
    def __init__(self, order: Order) -> None:
        self.path = order.scratch / "home"
        self.config_dir = self.path / FOLDER_NAME
        self.owners_dir = order.config_dir or usual_config_dir()
        self.owners_settings = editable(SettingsFile(self.owners_dir).text())
        self._order = order

    def make(self, start_in: Path, settings: dict[tuple[str, ...], object]) -> None:
        project = self.config_dir / "tmp" / _PROJECT
        project.mkdir(parents=True)
        for name in _SIGN_IN:
            if (self.owners_dir / name).exists():
                (self.config_dir / name).symlink_to(self.owners_dir / name)
        if (self.owners_dir.parent / ".env").exists():
            (self.path / ".env").symlink_to(self.owners_dir.parent / ".env")
        (project / "chats").symlink_to(self._lasting_chats())
        (project / ".project_root").write_bytes(os.fsencode(start_in))
        _write(self.config_dir / "projects.json", json.dumps({"projects": {str(start_in): _PROJECT}}))
        text = "{}"
        for place, value in {**self._account_settings(), **settings}.items():
            text = jsonc.put(text, place, value)
        _write(self.config_dir / "settings.json", text)

    def copy_of(self, conversation: str) -> Path:
        """If there is no such transcript there is no such copy, and the client says so."""
        copy = self.path / f"conversation-{''.join(filter(str.isalnum, conversation))}.jsonl"
        for path in sorted(self.owners_dir.glob("tmp/*/chats/session-*.jsonl")):
            if path.stem.endswith(conversation[:8]):
                records = printed.events(path.read_text(encoding="utf-8", errors="replace"))
                if records and records[0].get("sessionId") == conversation:
                    _write(copy, "".join(f"{json.dumps(_without_other_folders(each))}\n" for each in records))
        return copy

    def _account_settings(self) -> dict[tuple[str, ...], object]:
        found = {place: jsonc.get(self.owners_settings, place) for place in _ACCOUNT_SETTINGS}
        return {place: value for place, value in found.items() if value is not None}

    def _lasting_chats(self) -> Path:
        """Beside the owner's, for a later run to resume. Reached by a link, they are outside what a run may read."""
        name = hashlib.sha256(os.fsencode(self._order.folder.resolve())).hexdigest()[:12]
        chats = self.owners_dir / "tmp" / f"meshnode-{name}" / "chats"
        chats.mkdir(mode=0o700, parents=True, exist_ok=True)
        return chats


def _without_other_folders(record: dict[str, Any]) -> dict[str, Any]:
    """The client would give the copy the folders that `/directory add` gave the original."""
    record.pop("directories", None)
    with suppress(KeyError):
        record["$set"].pop("directories", None)
    return record


def _write(path: Path, text: str) -> None:
    files.write_whole(str(path), text.encode())
