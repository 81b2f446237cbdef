"""How `meshnode doctor` looks at a config folder. Each client adds what can be wrong with its own wiring."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from meshnode.clients import registry
from meshnode.clients.folders import without_aliases
from meshnode.core.wording import Check
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home

NOT_PRE_ALLOWED = "doesn't pre-allow the meshnode tools, so a woken session may stop to ask"


class Inspection(ABC):
    name: ClassVar[str]  # the client's

    def __init__(self, home: Home, config_dir: Path) -> None:
        self.home = home
        self.config_dir = config_dir
        self._client = registry.client(self.name)
        self._subject = f"{self._client.TITLE} ({config_dir})"

    @classmethod
    def of_every_folder(cls, home: Home) -> list[Check]:
        """One check for each folder that is sound, and one for each fault."""
        client = registry.client(cls.name)
        found = client.find_config_dirs() if client.find_program() else []
        folders = without_aliases([*found, *client.connected_config_dirs(home)])
        return [check for folder in folders for check in cls(home, folder)._checks()]

    @abstractmethod
    def other_home(self) -> Home | None:
        """That has connected the folder since we did."""

    @abstractmethod
    def faults(self) -> Iterator[Check]:
        """Of a folder that this home has connected, and whose client is still there."""

    def caveat(self) -> str:
        """What a sound folder does without, by its owner's choice. It ends the sentence that says so."""
        return ""

    def may_say_yes(self) -> bool:
        """Whether a cure may answer `connect`'s questions for the owner."""
        return True

    def reconnect(self) -> str:
        return self._command("connect", " --yes" * self.may_say_yes())

    def failed(self, kind: str, cause: str, cure: str | None = None) -> Check:
        return Check(f"{self.name}_{kind}", False, f"{self._subject} {cause}.", cure or f"Run {self.reconnect()}.")

    def _checks(self) -> list[Check]:
        try:
            faults = [fault] if (fault := self._disconnection()) else list(self.faults())
            return faults or [Check(self.name, True, f"{self._subject} is connected{self.caveat()}.")]
        except Refused as refusal:
            cause = str(refusal)
        except OSError as error:
            cause = f"{error.filename} can't be read: {error.strerror}."
        return [Check(f"{self.name}_client", False, cause, f"Mend that, then run {self.reconnect()}.")]

    def _disconnection(self) -> Check | None:
        if other := self.other_home():
            return self.failed("other_home", f"is connected to another node's home, {other.path}")
        if self.config_dir.resolve() not in map(Path.resolve, self._client.connected_config_dirs(self.home)):
            return self.failed("connected", "is not connected")
        if self.config_dir.is_dir() and self._client.find_program():
            return None
        gone = f"`{self.name}` is not on the PATH" if self.config_dir.is_dir() else "that folder is gone"
        return self.failed(
            "gone", f"was connected, but {gone}", f"Bring it back, or run {self._command('disconnect')}."
        )

    def _command(self, verb: str, options: str = "") -> str:
        return f"`meshnode {verb} {self.name}{options} --config-dir {shlex.quote(str(self.config_dir))}`"
