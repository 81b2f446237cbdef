"""The operating system's clocks and processes."""

import time

import psutil

from meshnode.runtime.world import Process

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
