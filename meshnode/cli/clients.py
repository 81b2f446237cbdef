"""Wiring agent clients to this node."""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path

import click

from meshnode.cli.commands import as_agent, command
from meshnode.cli.entry import become_pipe
from meshnode.cli.terminal import FAILED, Report, Terminal
from meshnode.clients import other, registry
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home

_config_dir = click.option(
    "--config-dir", type=click.Path(file_okay=False, path_type=Path), help="The client's config folder."
)
_FIRST = registry.names()[0]  # the client in the examples
_NONE_FOUND = (
    "No agent client was found. Once you have one, run `meshnode connect`. "
    "For any other MCP client, `meshnode connect other` prints what to paste."
)


@command(
    examples=["meshnode connect", f"meshnode connect {_FIRST} --config-dir ~/.{_FIRST}-work", "meshnode connect other"]
)
@click.argument("client", type=click.Choice([*registry.names(), other.NAME], case_sensitive=False), required=False)
@_config_dir
def connect(terminal: Terminal, client: str | None, config_dir: Path | None) -> None:
    """Give an agent client the tools, and let mail wake it.

    With no client named, every one that is found. For any other MCP client, `other` prints what to paste.
    """
    if client != other.NAME:
        _finish(terminal, *connect_clients(terminal, client, config_dir))
        return
    if config_dir:
        raise click.UsageError("`connect other` changes no folder, so it takes no --config-dir.")
    terminal.home.require_set_up()
    terminal.report(other.configuration(terminal.home), other.in_words(terminal.home))


def connect_clients(
    terminal: Terminal, client: str | None = None, config_dir: Path | None = None
) -> tuple[Report, str]:
    terminal.home.require_set_up()
    names = _to_connect(terminal.home, client, config_dir)
    if not names:
        return {"clients": [], "failed": []}, _NONE_FOUND
    agrees = functools.cache(lambda question: terminal.agrees(question, default=True))
    remarks: list[str] = []

    def connect_one(name: str, folder: Path) -> Report:
        terminal.doing(f"Connecting {registry.client(name).TITLE} ({folder})")
        connected = registry.client(name).connect(terminal.home, folder, agrees)
        remarks.extend(connected.remarks)
        return {"client": name, "config_dir": str(connected.config_dir), **connected.facts}

    report = _for_each(names, lambda each: [config_dir] if config_dir else _known(terminal.home, each), connect_one)
    if not report["clients"]:
        return report, "No client was connected."
    lines = [*_in_words("Connected", report), "Sessions that are open now need a restart.", *dict.fromkeys(remarks)]
    return report, "\n".join(lines)


def _to_connect(home: Home, client: str | None, config_dir: Path | None) -> list[str]:
    if config_dir and not client:
        client = _owner_of(home, config_dir)
    if client:
        registry.require_program(client)
        return [client]
    return [name for name, each in registry.clients().items() if each.find_program()]


def _known(home: Home, client: registry.Client) -> list[Path]:
    """The config folders that can be found, and those that were once named."""
    found = client.find_config_dirs()
    places = {folder.resolve() for folder in found}
    named = client.connected_config_dirs(home)
    return [*found, *(folder for folder in named if folder.is_dir() and folder.resolve() not in places)]


def _owner_of(home: Home, config_dir: Path) -> str:
    """Return the client that uses a config folder, or the default one if none is known to."""
    for name, client in registry.clients().items():
        if _in_full(config_dir).resolve() in map(Path.resolve, _known(home, client)):
            return name
    return registry.default_name()


@command(examples=[f"meshnode disconnect {_FIRST}"])
@click.argument("client", type=click.Choice(registry.names(), case_sensitive=False), required=False)
@_config_dir
def disconnect(terminal: Terminal, client: str | None, config_dir: Path | None) -> None:
    """Undo what `connect` did."""
    home = terminal.home

    def disconnect_one(name: str, folder: Path) -> Report | None:
        terminal.doing(f"Disconnecting {registry.client(name).TITLE} ({folder})")
        was_connected = registry.client(name).disconnect(home, folder)
        return {"client": name, "config_dir": str(folder)} if was_connected else None

    names = [client] if client else registry.names()
    report = _for_each(
        names, lambda each: [config_dir] if config_dir else each.connected_config_dirs(home), disconnect_one
    )
    _finish(terminal, report, "\n".join(_in_words("Disconnected", report)) or "Nothing was disconnected.")


def _for_each(
    names: list[str], folders: Callable[[registry.Client], list[Path]], change: Callable[[str, Path], Report | None]
) -> Report:
    """One account's trouble doesn't stop the others."""
    done, failed = [], []
    accounts = [(name, folder) for name in names for folder in folders(registry.client(name))]
    for name, folder in accounts:
        try:
            done.append(change(name, _in_full(folder)))
        except (Refused, OSError) as error:
            reason = error.reason if isinstance(error, Refused) else "system_error"
            failed.append({"client": name, "config_dir": str(folder), "reason": reason, "message": str(error)})
    return {"clients": list(filter(None, done)), "failed": failed}


def _in_full(folder: Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(folder)))


def _in_words(verb: str, report: Report) -> list[str]:
    return [f"{verb} {registry.client(each['client']).TITLE} ({each['config_dir']})." for each in report["clients"]]


def _finish(terminal: Terminal, report: Report, words: str) -> None:
    terminal.report(report, words)
    for failure in report["failed"]:
        terminal.remark(f"meshnode: {failure['message']}")
    if report["failed"]:
        sys.exit(FAILED)


@command(examples=["meshnode mcp --as notes"])
@as_agent()
def mcp(terminal: Terminal, agent: str | None) -> None:
    """Serve MCP on standard input and output, for any client."""
    if agent:
        os.environ["MESHNODE_AGENT"] = agent
    become_pipe()
