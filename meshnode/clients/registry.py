"""The agent clients. Each is a package here, with a `client` module that fits `Client`."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, cast

from meshnode.core.wording import Check
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home

Agrees = Callable[[str], bool]  # puts a question to the owner, once however many folders raise it


@dataclass(frozen=True)
class Connected:
    config_dir: Path
    facts: dict[str, object] = field(default_factory=dict)  # for `--json`, such as `pre_allowed`
    remarks: list[str] = field(default_factory=list)  # what was skipped, or is left for the owner to do


class Client(Protocol):
    TITLE: str  # "Claude Code"
    WIRING: str  # what `connect` leaves in a config folder: "the plugin"
    ACCOUNT_VARIABLES: tuple[str, ...]  # the environment variables that choose who is billed, and by whom

    def find_program(self) -> str | None: ...

    def current_config_dir(self) -> Path:
        """The one that the client would use in this environment."""

    def find_config_dirs(self) -> list[Path]:
        """Those to connect when none is named: one for each account."""

    def connected_config_dirs(self, home: Home) -> list[Path]: ...

    def connect(self, home: Home, config_dir: Path, agrees: Agrees) -> Connected:
        """Harmless to repeat."""

    def disconnect(self, home: Home, config_dir: Path) -> bool:
        """False if this home had not connected it."""

    def refresh(self, home: Home) -> None:
        """After an upgrade, brings what `connect` has installed up to this release. It asks nothing."""

    def check_wiring(self, home: Home) -> list[Check]:
        """For `doctor`. None on a machine that neither has the client nor has connected it."""


def names() -> list[str]:
    return sorted(path.parent.name for path in Path(__file__).parent.glob("*/client.py"))


def client(name: str) -> Client:
    return cast(Client, importlib.import_module(f"meshnode.clients.{name}.client"))


def clients() -> dict[str, Client]:
    return {name: client(name) for name in names()}


def require_program(name: str) -> str:
    if program := client(name).find_program():
        return program
    raise Refused("no_client", f"{client(name).TITLE} was not found. Put `{name}` on the PATH, then try again.")
