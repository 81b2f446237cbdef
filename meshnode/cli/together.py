"""The commands for agents that work together: claims, descriptions, and sessions that mail starts."""

import math
import os
import shutil
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TypedDict, Unpack

import click

from meshnode import owner_results
from meshnode.cli import completion
from meshnode.cli.commands import MessageOptions, as_agent, command, message_options, seconds_option
from meshnode.cli.sending import send_and_report
from meshnode.cli.start_here import agent_row
from meshnode.cli.terminal import FAILED, WAIT_RAN_OUT, Terminal, ago, table
from meshnode.clients import registry
from meshnode.core import limits
from meshnode.core.wording import age_in_words
from meshnode.errors import Refused
from meshnode.owner_api import GrantTerms

_ACCESS = {
    "read": "can only read there",
    "write": "can change files there",
    "full": "can do WHATEVER THAT ACCOUNT CAN, with no prompts",
}
_folder = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@command(
    examples=["meshnode claim test-db@desk --reason migrating --for 30m", "meshnode claim test-db@desk --wait 10m"]
)
@click.argument("name", metavar="NAME@MACHINE")
@click.option("--reason", default="", help="What it is for, as others will see it.")
@seconds_option("--for", "seconds", help="How long it lasts, such as 30m. By default 1h, or 8h in a session.")
@click.option("--queue", is_flag=True, help="If it is taken, join its queue. A notice says when it is your turn.")
@seconds_option("--wait", help="If it is taken, wait this long for your turn. Exit 3 if it doesn't come.")
@as_agent
def claim(
    terminal: Terminal,
    name: str,
    reason: str,
    seconds: float | None,
    queue: bool,
    wait: float | None,
    agent: str | None,
) -> None:
    """Take or renew a claim on a task, a branch or the like. MACHINE decides. Exit 1 if it is taken."""
    if seconds == 0:
        raise click.BadParameter("a claim must last some time", param_hint="--for")
    terminal.doing("Waiting for the claim")
    claimed = terminal.client(agent).claim(name, reason=reason, seconds=seconds, queue=queue, wait=wait or 0)
    if claimed["state"] == "granted":
        terminal.report(claimed, claimed["summary"])
        return
    theirs = f'\nIts reason: "{" ".join(claimed["reason"].split())}"' if claimed["reason"] else ""
    terminal.report(claimed, claimed["summary"] + theirs)
    sys.exit(WAIT_RAN_OUT if wait else FAILED)


@command(examples=["meshnode release test-db@desk"])
@click.argument("name", metavar="NAME@MACHINE")
@click.option("--force", is_flag=True, help="End another's claim, on the machine that decides it.")
@as_agent
def release(terminal: Terminal, name: str, force: bool, agent: str | None) -> None:
    """Give back a claim, or a place in its queue."""
    terminal.doing("Asking the machine that decides it")
    released = terminal.client(agent).release(name, force=force)
    terminal.report(released, released["summary"])


@command(examples=["meshnode claims"])
def claims(terminal: Terminal) -> None:
    """List the claims of every machine that can be reached."""
    terminal.doing("Asking each machine")
    found = terminal.client().claims()
    rows = [
        [
            each["name"],
            each["holder"] or "free",
            f"{age_in_words(each['expires_in_seconds'] or 0)} left" if each["holder"] else "",
            f"waiting: {', '.join(each['waiting'])}" if each["waiting"] else "",
            f'"{each["reason"]}"' if each["reason"] else "",
        ]
        for each in found["claims"]
    ]
    unknown = [f"{machine} can't be asked, so its claims are not known." for machine in found["unreachable"]]
    terminal.report(found, "\n".join([table(rows) or "Nothing is claimed.", *unknown]))


@command(examples=["meshnode describe 'Owns the orders API' --as api", "meshnode describe --as api --name orders"])
@click.argument("about", metavar="[LINE]", required=False)
@click.option("--name", help="Rename the agent. Mail to its old name still arrives.")
@as_agent
def describe(terminal: Terminal, about: str | None, name: str | None, agent: str | None) -> None:
    """Say what an agent knows and is doing. `peers` shows the LINE, and an empty one takes it back."""
    described = terminal.client(agent).describe(about, name=name)
    terminal.report(described, "  ".join(filter(None, agent_row(described))).strip())


@command(examples=["meshnode retire apii"])
@click.argument("agent", shell_complete=completion.own_agents)
def retire(terminal: Terminal, agent: str) -> None:
    """Take a mailbox that you no longer need off `peers`.

    Mail for it is refused, and its history stays. A session that takes the name, or `--as`, brings it back.
    """
    retired = terminal.client().retire(agent)
    terminal.report(retired, f"{retired['address']} is retired: nobody sees it, and mail for it is refused.")


class _HostOptions(TypedDict):
    folder: Path
    client: str | None
    config_dir: Path | None
    instruction: str
    senders: tuple[str, ...]
    access: owner_results.Access
    fork: str | None
    interactive: bool
    variables: tuple[str, ...]
    trusts_limited: bool
    seconds: float | None
    at_once: int
    per_hour: int


@command(
    examples=["meshnode host api --folder ~/src/api --instruction 'Answer from the code.'", "meshnode host api --off"]
)
@click.argument("agent", required=False, shell_complete=completion.own_agents)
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
    shell_complete=completion.senders,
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
def host(terminal: Terminal, agent: str | None, off: bool, **options: Unpack[_HostOptions]) -> None:
    """Let mail start a session of AGENT when none is open. With no AGENT, list what is hosted."""
    if agent is None and off:
        raise click.UsageError("--off needs an AGENT.")
    if agent is None:
        hosted = terminal.client().hosted()
        terminal.report(hosted, _hosted_in_words(hosted))
    elif off:
        ended = terminal.client().unhost(agent)
        stopped = f" Runs stopped: {ended['stopped']}." if ended["stopped"] else ""
        terminal.report(ended, f"Mail no longer starts {ended['agent']}.{stopped}")
    else:
        _grant(terminal, agent, options)


def _grant(terminal: Terminal, agent: str, options: _HostOptions) -> None:
    """Show the grant that the options would make, ask, and then make it."""
    name = options["client"] or _only_client()
    client, program = registry.client(name), registry.require_program(name)
    if options["interactive"] and not shutil.which("tmux"):
        raise Refused("no_tmux", "--interactive needs tmux. Install it, then try again.")
    if unset := [variable for variable in options["variables"] if variable not in os.environ]:
        raise Refused("bad_grant", f"{unset[0]} is not set here. --env takes the name of a variable that is.")
    # The node may run as a service, with none of this shell's variables.
    kept = ["PATH", *client.ACCOUNT_VARIABLES, *options["variables"]]
    make_grant = partial(
        terminal.client().host,
        agent,
        _terms(name, options),
        program=os.path.abspath(program),
        folder=options["folder"],
        config_dir=options["config_dir"] or client.current_config_dir(),
        senders=[each.strip() for typed in options["senders"] for each in typed.split(",")],
        environment={variable: os.environ[variable] for variable in kept if variable in os.environ},
    )
    plan = make_grant(preview=True)
    if not terminal.yes:
        terminal.remark(_new_grant_in_words(plan))
    if not terminal.agrees(f"Let mail start {plan['address']}?", default=False):
        raise Refused("not_confirmed", "Nothing was changed. To turn it on, add --yes.")
    granted = make_grant()
    undo = f"It is on. `meshnode host {granted['address'].partition('@')[0]} --off` ends it."
    terminal.report(granted, f"{_new_grant_in_words(granted)}\n{undo}" if terminal.yes else undo)


def _terms(client: str, options: _HostOptions) -> GrantTerms:
    seconds = limits.RUN_SECONDS if options["seconds"] is None else math.ceil(options["seconds"])
    if not 0 < seconds <= limits.LONGEST_RUN:
        raise Refused("bad_grant", f"--timeout takes from 1 to {limits.LONGEST_RUN} seconds, which is a day.")
    return {
        "client": client,
        "access": options["access"],
        "instruction": options["instruction"],
        "fork": options["fork"],
        "interactive": options["interactive"],
        "trusts_limited": options["trusts_limited"],
        "seconds": seconds,
        "at_once": options["at_once"],
        "per_hour": options["per_hour"],
    }


def _only_client() -> str:
    """Return the one agent client that is installed. With none or several, raise `Refused`."""
    found = [name for name, client in registry.clients().items() if client.find_program()]
    if len(found) == 1:
        return found[0]
    if found:
        raise Refused("no_client", f"Say which client is to run: --client {' or '.join(found)}.")
    raise Refused("no_client", f"No agent client was found. Put {' or '.join(registry.names())} on the PATH.")


def _grant_in_words(grant: owner_results.Grant) -> str:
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
    ]
    return "\n".join(line for line in lines if line)


def _new_grant_in_words(grant: owner_results.NewGrant) -> str:
    lines = [_grant_in_words(grant)]
    if grant["replaces"] and (changes := _changes(grant["replaces"], grant)):
        lines.append(f"This replaces the earlier grant, in which {changes}.")
    if grant["unread"]:
        lines.append(f"{grant['unread']} unread there already may start runs at once.")
    return "\n".join(lines)


def _changes(before: Mapping[str, object], after: Mapping[str, object]) -> str:
    """Say what each changed term of a grant was before."""
    changed = [name for name in before if before[name] != after[name] and name not in ("unconfined", "needs_approval")]
    return "; ".join(f"{name} was {before[name] or 'not set'}" for name in changed)


def _hosted_in_words(hosted: owner_results.Hosted) -> str:
    rows = [
        [run["id"], f"{run['from']} > {run['agent']}", run["outcome"], ago(run["started_at"]), run["attach"] or ""]
        for run in hosted["runs"]
    ]
    parts = list(map(_grant_in_words, hosted["hosted"]))
    parts = parts or ["Mail starts no session here. `meshnode host AGENT` lets it."]
    parts += [f"The latest runs:\n{table(rows)}"] if rows else []
    return "\n\n".join(parts)


@command(examples=["meshnode spawn api@laptop 'List the endpoints that lack tests' --wait-reply 10m"], any_text=True)
@click.argument("address", metavar="AGENT", shell_complete=completion.addresses)
@click.argument("text")
@message_options
def spawn(terminal: Terminal, address: str, text: str, **options: Unpack[MessageOptions]) -> None:
    """Start a fresh session of a hosted agent, with TEXT. It may be on any machine. Prints its address."""
    options["quiet"] = False  # quiet mail would start nothing
    send_and_report(terminal, text, to=address, spawns=True, **options)


COMMANDS: list[click.Command] = [claim, release, claims, describe, retire, host, spawn]
