"""The operating system's clocks and processes.

Notifications on the owner's desktop.

The code that this process runs.
"""

import logging
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import anyio
import psutil

import invites
import meshnode
from invites.release import Release
from meshnode.core import limits
from meshnode.runtime.world import Process

log = logging.getLogger(__name__)

# Linux stops its monotonic clock during sleep, and macOS doesn't.
_SINCE_BOOT = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class SystemClock:
    def wall(self) -> float:
        return time.time()

    def elapsed(self) -> float:
        return time.clock_gettime(_SINCE_BOOT)


class SystemProcesses:
    def find(self, pid: int) -> Process | None:
        try:
            process = psutil.Process(pid)
            return None if process.status() == psutil.STATUS_ZOMBIE else _identify(process)
        except psutil.Error:
            return None

    def lineage(self, pid: int) -> list[Process]:
        lineage = []
        try:
            while pid > 0:
                process = psutil.Process(pid)
                lineage.append(_identify(process))
                pid = process.ppid()
        except psutil.Error:
            pass  # it ends at a process that has gone, or that we may not see
        return lineage


def _identify(process: psutil.Process) -> Process:
    # The public `create_time` moves when the clock is set, as it is after sleep, and the session would seem to end.
    return Process(process.pid, round(process._proc.create_time(monotonic=True) * 100))  # type: ignore[attr-defined]


# The words are an argument, so they are never read as AppleScript. Many plain nouns can't name a variable there.
_MAC_SCRIPT = ("on run argv", 'display notification (item 1 of argv) with title "meshnode"', "end run")


class SystemDesktop:
    def __init__(self, command: list[str]) -> None:
        self._command = command

    @classmethod
    def find(cls) -> "SystemDesktop | None":
        if sys.platform == "darwin":
            return cls(["/usr/bin/osascript", *(word for line in _MAC_SCRIPT for word in ("-e", line)), "--"])
        program = shutil.which("notify-send")
        has_bus = any(map(os.environ.get, ("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "DISPLAY")))
        return cls([program, "--app-name=meshnode", "--", "meshnode"]) if program and has_bus else None

    async def notify(self, words: str) -> bool:
        try:
            with anyio.fail_after(limits.NOTIFICATION_TIMEOUT):
                await anyio.run_process([*self._command, words], stdin=subprocess.DEVNULL)
        except (OSError, subprocess.CalledProcessError) as error:
            log.warning("could not notify the desktop: %s", error)
            return False
        return True


def own_release() -> Release:
    return Release(meshnode.__version__, [Path(package.__path__[0]) for package in (meshnode, invites)])
