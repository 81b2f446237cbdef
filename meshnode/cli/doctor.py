"""Finding what is wrong. What needs no node is checked from here, so that it is checked when the node is down."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial

import click

from meshnode import __version__
from meshnode.cli.calls import call
from meshnode.cli.commands import command, table
from meshnode.cli.terminal import Report, Terminal
from meshnode.clients import registry
from meshnode.clients.checks import check_wiring
from meshnode.core import limits
from meshnode.core.wording import Check
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home
from meshnode.thin.launch import connect_or_start, lock_holder

_RESTART = "`meshnode down`, then `meshnode up`"


@command(examples=["meshnode doctor", "meshnode doctor --local  # why didn't an agent here wake?"])
@click.option("--local", is_flag=True, help="Leave out the network and the other machines, which may be off.")
def doctor(terminal: Terminal, local: bool) -> None:
    """Find what is wrong, and name the cure.

    Exit 1 if there is a fault, or a member can't be reached. A note is no fault, but may be why mail lies unread.
    """
    terminal.doing("Checking")
    checks = list(_examine(terminal.home, local))
    failures = [check for check in checks if not check.ok]
    terminal.report({"ok": not failures, "checks": list(map(asdict, checks))}, _in_words(checks))
    if failures:
        only_away = all(check.name == "members" for check in failures)
        comfort = " If what can't be reached is switched off, nothing is wrong." if only_away else ""
        raise Refused("unhealthy", f"{len(failures)} of {len(checks)} checks failed.{comfort}")


def _examine(home: Home, local: bool) -> Iterator[Check]:
    from meshnode.cli.service import login

    if not os.path.exists(home.settings):
        cure = "Run `meshnode setup`, or paste the line from another machine's `meshnode invite`."
        yield Check("node", False, f"There is no node in {home.path}.", cure)
        return
    node, status = _node(home)
    yield node
    yield from _attempt("settings", lambda: [_settings(home)])
    yield from _attempt("disk", lambda: [_disk(home)])
    yield from _attempt("service", lambda: [login.check(home)])
    for name in registry.names():
        yield from _attempt(name, partial(check_wiring, name, home))
    if status:
        yield _version(status)
        yield from _attempt("network", lambda: [] if local else _from_node(home, "network_checks"))
        yield from _attempt("mesh", lambda: _from_node(home, "doctor", local=local))
        yield from _strays(home)


def _from_node(home: Home, name: str, **arguments: object) -> list[Check]:
    checks = call(home, name, **arguments)["checks"]
    return [Check(each["name"], each["ok"], each["detail"], each["cure"]) for each in checks]


def _strays(home: Home) -> Iterator[Check]:
    from meshnode.cli.strays import strays

    with suppress(Refused, OSError):  # an agent is not shown the sessions, and the other checks name other causes
        for name, client in registry.clients().items():
            if client.connected_config_dirs(home):
                yield from strays(name, call(home, "sessions")["sessions"])


def _attempt(name: str, examine: Callable[[], Iterable[Check]]) -> list[Check]:
    """One check that breaks must not hide the others."""
    try:
        return list(examine())
    except (Refused, OSError) as error:
        return [Check(name, False, f"It can't be checked: {error}", "Mend that, then run `meshnode doctor` again.")]


def _node(home: Home) -> tuple[Check, Report | None]:
    """A node that has crashed is started, as by any command. If it won't start, that shows why."""
    try:
        was_running = os.path.isdir(home.run) and lock_holder(home)
        with connect_or_start(home) as node:
            status = node.call("status", limits.DOCTOR_NODE)
    except OSError as error:
        cure = f"Run `sudo chown -R $USER {_quoted(home)}` and `chmod -R u+rwX {_quoted(home)}`."
        return Check("node", False, f"The node's files can't be used: {error}.", cure), None
    except Refused as refusal:
        if refusal.reason == "stopped":
            return Check("node", False, "The node was stopped with `meshnode down`.", "Run `meshnode up`."), None
        if refusal.reason == "start_failed":
            cure = "Mend that, then run `meshnode up`."
            if home.keys in str(refusal):
                aside = shlex.quote(f"{home.path}.damaged")
                cure += f" With no backup, run `mv {_quoted(home)} {aside}` and `meshnode setup`, and join again."
            return Check("node", False, str(refusal), cure), None
        return Check("node", False, "The node is running, but doesn't answer.", f"Run {_RESTART}."), None
    remark = "" if was_running else f" It was down until now; {home.log} may say why."
    return Check("node", True, f"{status['name']} is running, pid {status['pid']}.{remark}"), status


def _settings(home: Home) -> Check:
    from meshnode.node import settings

    try:
        settings.load(home)
    except Refused as refusal:
        return Check("settings", False, str(refusal), "Edit that file: the node can't start with it as it is.")
    return Check("settings", True, f"{home.settings} is valid.")


def _disk(home: Home) -> Check:
    free = shutil.disk_usage(home.path).free
    detail = f"The disk of {home.path} has {free // limits.MIB:,} MiB free."
    if free < limits.DISK_RESERVE:
        cure = f"Make room on it; `df -h {_quoted(home)}` names it. When it is full, mail can't be sent or taken."
        return Check("disk", False, detail, cure)
    return Check("disk", True, detail)


def _version(status: Report) -> Check:
    from meshnode.node import system

    if status["version"] != __version__:
        detail = f"The node runs version {status['version']}, and this command is {__version__}."
    elif status.get("code") != system.own_release().id:
        detail = f"The code has changed since the node started, though both are version {__version__}."
    else:
        return Check("versions", True, f"This command and the node are both version {__version__}.")
    return Check("versions", False, detail, f"Run {_RESTART}.")


def _quoted(home: Home) -> str:
    return shlex.quote(home.path)


def _in_words(checks: list[Check]) -> str:
    """What needs doing comes last, where the eye is."""
    rows = []
    for check in sorted(checks, key=lambda check: (not check.ok, bool(check.cure))):
        rows.append(["FAILED" if not check.ok else "NOTE" if check.cure else "ok", check.name, check.detail])
        rows += [["", "", check.cure if check.ok else f"Cure: {check.cure}"]] if check.cure else []
    return table(rows)
