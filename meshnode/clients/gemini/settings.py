"""Gemini CLI's `settings.json`, which is the user's."""

import json
from pathlib import Path
from typing import NoReturn

from meshnode.clients.gemini import jsonc, wiring
from meshnode.clients.users_file import UsersFile
from meshnode.thin.gemini_hooks import without_comments

# What we write into. Each is of its kind, or absent.
_OBJECTS = [(), ("mcpServers",), ("hooks",), ("experimental",), ("tools",), ("tools", "shell")]
_LISTS = [wiring.POLICY_PATHS, *(("hooks", event) for event in wiring.EVENTS)]


class SettingsFile(UsersFile):
    def __init__(self, folder: Path | str, name: str = "settings.json") -> None:
        super().__init__(Path(folder, name))

    def text(self) -> str | None:
        """Only one that we can edit, and that the client can then read."""
        self._check(editable(text := super().text()))
        return text

    def _check(self, text: str) -> None:
        if text.startswith("\ufeff"):
            raise self._unusable("starts with a byte-order mark, which Gemini CLI can't read")
        try:
            json.loads(without_comments(text), parse_constant=_no_constant)
        except (ValueError, RecursionError) as error:
            raise self._unusable(f"is not valid JSON ({error})") from error
        for places, opening, kind in ((_OBJECTS, "{", "an object"), (_LISTS, "[", "a list")):
            for place in places:
                if not (jsonc.source(text, place) or opening).startswith(opening):
                    raise self._unusable(f"should have {kind} at {'.'.join(place) or 'its top'}")


def editable(text: str | None) -> str:
    """A file that is missing, empty or all comments gets an object to put settings in."""
    if text and without_comments(text).strip():
        return text
    return f"{text.rstrip()}\n{wiring.BLANK}".lstrip() if text else wiring.BLANK


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no value")
