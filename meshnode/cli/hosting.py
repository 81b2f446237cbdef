"""Letting mail start a session, and asking for one."""

import math
import os
import shutil
import time
from pathlib import Path
from typing import Any

import click

from meshnode.cli import suggestions
from meshnode.cli.calls import call
from meshnode.cli.commands import command, seconds_option, table
from meshnode.cli.mail import message_options, send_typed
from meshnode.cli.terminal import Report, Terminal
from meshnode.clients import registry
from meshnode.core import limits
from meshnode.core.wording import age_in_words
from meshnode.thin.errors import Refused

_ACCESS = {
    "read": "can only read there",
    "write": "can change files there",
    "full": "can do WHATEVER THAT ACCOUNT CAN, with no prompts",
}
_folder = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@command(
    examples=["meshnode host api --folder ~/src/api --instruction 'Answer from the code.'", "meshnode host api --off"]
)
@click.argument("agent", required=False, shell_complete=suggestions.own_agents)
@click.option("--folder", type=_folder, default=".", help="Where it runs, and all that it reads. By default, here.")
@click.option("--client", type=click.Choice(registry.names(), case_sensitive=False), help="By default the one found.")
@click.option("--config-dir", type=_folder, help="The client's account, which is billed. By default the current one.")
@click.option("--instruction", default="", help="Your standing instruction to each run.")
@click.option(
    "--from",
    "senders",
    multiple=True,
    metavar="WHO",
    help="A machine or an address. By default full members.",
    shell_complete=suggestions.senders,
)
@click.option("--access", type=click.Choice(list(_ACCESS)), default="read", help="What a run may do. By default read.")
@click.option("--fork", metavar="AGENT", help="Start each conversation as a copy of that session's.")
@click.option("--interactive", is_flag=True, help="Make a spawned session a tmux window that you can attach to.")
@click.option("--env", "variables", multiple=True, metavar="NAME", help="Keep this variable's value for runs.")
@click.option("--allow-unconfined", "trusts_limited", is_flag=True, help="Admit limited members where reads can leak.")
@seconds_option("--timeout", "seconds", help=f"How long a run may take. By default {limits.RUN_SECONDS // 60}m.")
@click.option(
    "--at-once",
    type=click.IntRange(1, limits.RUNS_AT_ONCE),
    default=limits.GRANT_RUNS_AT_ONCE,
    metavar="N",
    help=f"The most runs at a time. By default {limits.GRANT_RUNS_AT_ONCE}.",
)
@click.option(
    "--per-hour",
    type=click.IntRange(1),
    default=limits.GRANT_RUNS_PER_HOUR,
    metavar="N",
    help=f"The most runs in an hour. By default {limits.GRANT_RUNS_PER_HOUR}.",
)
@click.option("--off", is_flag=True, help="Stop hosting AGENT, and end its runs.")
def host(terminal: Terminal, agent: str | None, off: bool, **options: Any) -> None:
    """Let mail start a session of AGENT when none is open. With no AGENT, list what is hosted."""
    if agent is None and off:
        raise click.UsageError("--off needs an AGENT.")
    if agent is None:
        hosted = call(terminal.home, "hosted")
        terminal.report(hosted, _listed(hosted))
    elif off:
        ended = call(terminal.home, "unhost", mailbox=agent)
        stopped = f" Runs stopped: {ended['stopped']}." if ended["stopped"] else ""
        terminal.report(ended, f"Mail no longer starts {ended['agent']}.{stopped}")
    else:
        _grant(terminal, {"mailbox": agent, **_arguments(**options)})


@command(examples=["meshnode spawn api@laptop 'List the endpoints that lack tests' --wait-reply 10m"], any_text=True)
@click.argument("address", metavar="AGENT", shell_complete=suggestions.addresses)
@click.argument("text")
@message_options
def spawn(terminal: Terminal, address: str, text: str, **options: Any) -> None:
    """Start a fresh session of a hosted agent, with TEXT. It may be on any machine. Prints its address."""
    send_typed(terminal, text, to=address, spawns=True, **{**options, "quiet": False})


def _grant(terminal: Terminal, arguments: Report) -> None:
    plan = call(terminal.home, "host", preview=True, **arguments)
    if not terminal.yes:
        terminal.remark(_in_words(plan))
    if not terminal.agrees(f"Let mail start {plan['address']}?", default=False):
        raise Refused("not_confirmed", "Nothing was changed. To turn it on, add --yes.")
    granted = call(terminal.home, "host", **arguments)
    undo = f"It is on. `meshnode host {granted['address'].partition('@')[0]} --off` ends it."
    terminal.report(granted, f"{_in_words(granted)}\n{undo}" if terminal.yes else undo)


def _arguments(
    folder: Path, config_dir: Path | None, senders: tuple[str, ...], variables: tuple[str, ...], **terms: Any
) -> Report:
    name = terms["client"] = terms["client"] or _only_client()
    client, program = registry.client(name), registry.require_program(name)
    if terms["interactive"] and not shutil.which("tmux"):
        raise Refused("no_tmux", "--interactive needs tmux. Install it, then try again.")
    if unset := [variable for variable in variables if variable not in os.environ]:
        raise Refused("bad_grant", f"{unset[0]} is not set here. --env takes the name of a variable that is.")
    # The node may run as a service, with none of this shell's settings.
    kept = ["PATH", *client.ACCOUNT_VARIABLES, *variables]
    terms["seconds"] = limits.RUN_SECONDS if terms["seconds"] is None else math.ceil(terms["seconds"])
    if not 0 < terms["seconds"] <= limits.LONGEST_RUN:
        raise Refused("bad_grant", f"--timeout takes from 1 to {limits.LONGEST_RUN} seconds, which is a day.")
    return {
        "program": os.fsencode(os.path.abspath(program)).hex(),
        "folder": os.fsencode(folder).hex(),
        "config_dir": os.fsencode(config_dir or client.current_config_dir()).hex(),
        "senders": [each.strip() for typed in senders for each in typed.split(",")],
        "environment": {variable: os.environ[variable] for variable in kept if variable in os.environ},
        "terms": terms,
    }


def _only_client() -> str:
    found = [name for name, client in registry.clients().items() if client.find_program()]
    if len(found) == 1:
        return found[0]
    if found:
        raise Refused("no_client", f"Say which client is to run: --client {' or '.join(found)}.")
    raise Refused("no_client", f"No agent client was found. Put {' or '.join(registry.names())} on the PATH.")


def _in_words(grant: Report) -> str:
    title = registry.client(grant["client"]).TITLE
    kept = ", ".join(name for name in grant["environment"] if name != "PATH")
    senders = ", ".join(grant["from"]) or "any full member"
    lines = [
        f"Mail for {grant['address']} from {senders}, or a guest that you share it with, starts {title} in "
        f"{grant['folder']}, if no session is open. A run {_ACCESS[grant['access']]}.",
        f"Runs are billed to the account in {grant['config_dir']}: up to {grant['per_hour']} an hour, "
        f"{grant['at_once']} at once, {age_in_words(grant['seconds'])} each.",
        grant["unconfined"] and f"Not confined to that folder: {grant['unconfined']}",
        grant["needs_approval"] and "Each request is held for you, unless you run `meshnode config trust_members on`.",
        grant["fork"] and f"Each asker can learn whatever the session {grant['fork']} has seen.",
        kept and f"The values of {kept} are kept for runs, in the node's private store.",
        grant.get("replaces") and _changes(grant["replaces"], grant),
        grant.get("unread") and f"{grant['unread']} unread there already may start runs at once.",
    ]
    return "\n".join(filter(None, lines))


def _changes(before: Report, after: Report) -> str:
    changed = [name for name in before if before[name] != after[name] and name not in ("unconfined", "needs_approval")]
    were = "; ".join(f"{name} was {before[name] or 'not set'}" for name in changed)
    return were and f"This replaces the earlier grant, in which {were}."


def _listed(hosted: Report) -> str:
    rows = [
        [
            *(run["id"], f"{run['from']} > {run['agent']}", run["outcome"]),
            *(f"{age_in_words(max(0, time.time() - run['started_at']))} ago", run["attach"] or ""),
        ]
        for run in hosted["runs"]
    ]
    grants = list(map(_in_words, hosted["hosted"])) or ["Mail starts no session here. `meshnode host AGENT` lets it."]
    return "\n\n".join([*grants, *([f"The latest runs:\n{table(rows)}"] if rows else [])])
