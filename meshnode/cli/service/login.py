"""Chooses this machine's kind of login service, and installs, starts, checks and removes it."""

import os
import time
from contextlib import suppress

from meshnode.cli.service.base import Service
from meshnode.cli.service.launchd import Launchd
from meshnode.cli.service.systemd import Systemd
from meshnode.core import limits
from meshnode.core.wording import Check
from meshnode.thin import files
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home
from meshnode.thin.launch import lock_holder

PLAIN = "The node runs as a plain process. After a restart, the first agent session or meshnode command starts it."


def available(home: Home) -> Service | None:
    return None if _is_off() else next((each for each in _kinds(home) if each.is_available()), None)


def installed(home: Home) -> Service | None:
    return next((each for each in _kinds(home) if each.path.exists()), None)


def is_in_order(service: Service) -> bool:
    return _problem(service, should_run=True) is None


def install(service: Service) -> None:
    try:
        service.path.parent.mkdir(parents=True, exist_ok=True)
        files.write_whole(str(service.path), service.definition())
    except OSError as error:
        raise Refused("service_failed", f"{service.path} can't be written: {error.strerror}.") from error
    try:
        service.enable()
    except Refused:
        service.path.unlink()
        raise


def uninstall(home: Home) -> Service | None:
    if service := installed(home):
        service.disable()
        service.path.unlink()
    return service


def start(home: Home) -> None:
    """Gives the service the first chance. If it doesn't take it, the node is started plainly, and says what's wrong."""
    service = None if _is_off() else installed(home)
    if service and not lock_holder(home):
        with suppress(Refused):
            service.restart()
            deadline = time.monotonic() + limits.SERVICE_START
            while not lock_holder(home) and time.monotonic() < deadline:
                time.sleep(0.05)


def in_words(service: Service) -> str:
    return f"The node starts at login, through {service.kind}. {service.advice()}".strip()


def check(home: Home) -> Check:
    """For `meshnode doctor`."""
    service = available(home)
    if service is None:
        cause = "MESHNODE_SERVICE is off" if _is_off() else "Neither systemd nor launchd answers for this user"
        return Check("service", True, f"{cause}. {PLAIN}")
    if problem := _problem(service, should_run=not os.path.exists(home.stopped)):
        return Check("service", False, problem, "Run `meshnode setup`.")
    return Check("service", True, in_words(service))


def _problem(service: Service, *, should_run: bool) -> str | None:
    if not service.path.exists():
        return f"There is no {service.kind} service, so the node won't start at login."
    if not service.is_up_to_date():
        return f"{service.path} is an earlier release's, or starts some other program than this meshnode."
    if not service.is_enabled():
        return f"{service.path.name} is not enabled, so the node won't start at login."
    if should_run and not service.is_active():
        return f"{service.path.name} is not running, so nothing would restart the node after a crash."
    return None


def _kinds(home: Home) -> list[Service]:
    return [Launchd(home), Systemd(home)]


def _is_off() -> bool:
    return os.environ.get("MESHNODE_SERVICE", "").strip().lower() in ("off", "no", "false", "0")
