"""What systemd and launchd have in common."""

import hashlib
import os
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from meshnode.core import limits
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home
from meshnode.thin.launch import PYTHON

_USUAL_HOMES = (".local/share/meshnode", "Library/Application Support/meshnode")


class Service(ABC):
    kind: ClassVar[str]

    def __init__(self, home: Home) -> None:
        usual = any(Path(home.path) == Path.home() / folder for folder in _USUAL_HOMES)
        self.name = "meshnode" if usual else f"meshnode-{hashlib.sha256(os.fsencode(home.path)).hexdigest()[:8]}"
        self.command = [PYTHON, "-I", "-m", "meshnode.node.supervised", home.path]
        # A service gets a bare PATH, and the node has to find `tailscale`.
        self.search_path = os.pathsep.join(folder for folder in os.get_exec_path() if os.path.isabs(folder))

    @property
    @abstractmethod
    def path(self) -> Path: ...

    @abstractmethod
    def definition(self) -> bytes: ...

    @abstractmethod
    def is_available(self) -> bool:
        """Whether this user has such a thing to talk to. A container has none, nor may a shell from `su`."""

    @abstractmethod
    def is_enabled(self) -> bool: ...

    @abstractmethod
    def is_active(self) -> bool: ...

    @abstractmethod
    def is_up_to_date(self) -> bool:
        """Whether the definition starts this program, with the settings that this release needs."""

    @abstractmethod
    def enable(self) -> None: ...

    @abstractmethod
    def restart(self) -> None: ...

    @abstractmethod
    def disable(self) -> None: ...

    def advice(self) -> str:
        return ""


def order(*command: str) -> None:
    done = _run(command)
    if done.returncode:
        raise Refused("service_failed", f"`{' '.join(command)}` failed: {done.stderr.strip()}")


def ask(*command: str) -> str | None:
    """What it printed, or None if it failed."""
    done = _run(command)
    return None if done.returncode else done.stdout


def _run(command: tuple[str, ...]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=limits.SERVICE_COMMAND_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))
