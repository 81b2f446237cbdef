"""Claiming what only one agent should work on at a time."""

import sys

import click

from meshnode.cli.calls import call, reading
from meshnode.cli.commands import as_agent, command, seconds_option, table
from meshnode.cli.terminal import FAILED, WAIT_RAN_OUT, Terminal
from meshnode.core.wording import age_in_words


@command(
    examples=["meshnode claim test-db@desk --reason migrating --for 30m", "meshnode claim test-db@desk --wait 10m"]
)
@click.argument("claim", metavar="NAME@MACHINE")
@click.option("--reason", default="", help="What it is for, as others will see it.")
@seconds_option("--for", "seconds", help="How long it lasts, such as 30m. By default 1h, or 8h in a session.")
@click.option("--queue", is_flag=True, help="If it is taken, join its queue. A notice says when it is your turn.")
@seconds_option("--wait", help="If it is taken, wait this long for your turn. Exit 3 if it doesn't come.")
@as_agent()
def claim(terminal: Terminal, seconds: float | None, wait: float | None, **arguments: object) -> None:
    """Take or renew a claim on a task, a branch or the like. MACHINE decides. Exit 1 if it is taken."""
    if seconds == 0:
        raise click.BadParameter("a claim must last some time", param_hint="--for")
    terminal.doing("Waiting for the claim")
    with reading(terminal.home, "claim", wait or 0, seconds=seconds, **arguments) as claimed:
        is_granted = claimed["state"] == "granted"
        reason = f'\nIts reason: "{" ".join(claimed["reason"].split())}"' if claimed["reason"] else ""
        terminal.report(claimed, claimed["summary"] + ("" if is_granted else reason))
    if not is_granted:
        sys.exit(WAIT_RAN_OUT if wait else FAILED)


@command(examples=["meshnode release test-db@desk"])
@click.argument("claim", metavar="NAME@MACHINE")
@click.option("--force", is_flag=True, help="End another's claim, on the machine that decides it.")
@as_agent()
def release(terminal: Terminal, **arguments: object) -> None:
    """Give back a claim, or a place in its queue."""
    terminal.doing("Asking the machine that decides it")
    released = call(terminal.home, "release", **arguments)
    terminal.report(released, released["summary"])


@command(examples=["meshnode claims"])
def claims(terminal: Terminal) -> None:
    """List the claims of every machine that can be reached."""
    terminal.doing("Asking each machine")
    found = call(terminal.home, "claims")
    rows = [
        [
            each["name"],
            each["holder"] or "free",
            f"{age_in_words(each['expires_in_seconds'])} left" if each["holder"] else "",
            f"waiting: {', '.join(each['waiting'])}" if each["waiting"] else "",
            f'"{each["reason"]}"' if each["reason"] else "",
        ]
        for each in found["claims"]
    ]
    unknown = [f"{machine} can't be asked, so its claims are not known." for machine in found["unreachable"]]
    terminal.report(found, "\n".join([table(rows) or "Nothing is claimed.", *unknown]))
