"""Bringing a machine into the mesh."""

import time

import click

from meshnode.cli.calls import call
from meshnode.cli.commands import command, table
from meshnode.cli.leaving import start_afresh
from meshnode.cli.lifecycle import set_up, settings_kept_on_refusal, settings_options
from meshnode.cli.terminal import Report, Terminal
from meshnode.core import limits
from meshnode.core.wording import age_in_words
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home


@command(examples=["meshnode invite", "meshnode invite --limited  # for a CI runner, say", "meshnode invite --list"])
@click.option("--limited", is_flag=True, help="The new machine can't invite or remove others.")
@click.option("--list", "listing", is_flag=True, help="List this machine's invites.")
@click.option("--revoke", metavar="ID", help="Take an invite back.")
def invite(terminal: Terminal, limited: bool, listing: bool, revoke: str | None) -> None:
    """Add a machine, with one line to paste there. The line installs meshnode and joins this mesh."""
    if limited + listing + (revoke is not None) > 1:
        raise click.UsageError("Give only one of --limited, --list and --revoke.")
    if listing:
        found = call(terminal.home, "invites")
        rows = [[each["id"], each["role"], _fate(each)] for each in found["invites"]]
        terminal.report(found, table(rows) or "This machine has made no invite.")
    elif revoke is not None:
        revoked = call(terminal.home, "revoke_invite", id=revoke)
        terminal.report(revoked, f"Revoked {revoked['id']}.")
    else:
        made = call(terminal.home, "invite", limited=limited)
        terminal.report(made, invite_in_words(made))


def invite_in_words(made: Report) -> str:
    return (
        f"To add a machine, paste this line into its terminal:\n\n{made['line']}\n\n"
        f"Or paste this into an agent there:\n\n{made['prompt']}\n\n"
        f"It works once, for {limits.INVITE_LIFETIME // limits.HOUR} hours, and for whoever has it. "
        f"`meshnode invite --revoke {made['id']}` takes it back."
    )


def _fate(invite: Report) -> str:
    if invite["state"] == "open":
        return f"open for {age_in_words(max(0, invite['expires_at'] - time.time()))}"
    return f"spent by {invite['used_by']}" if invite["used_by"] else str(invite["state"])


@command(examples=["meshnode join CODE --name laptop"])
@click.argument("code", nargs=-1, required=True)
@settings_options
def join(terminal: Terminal, code: tuple[str, ...], name: str | None, listen: str | None, no_discovery: bool) -> None:
    """Join a mesh, with an invite's code or its whole line. It leaves the node running."""
    tidy = tidy_code(" ".join(code))
    terminal.doing("Starting the node")
    with settings_kept_on_refusal(terminal.home):
        set_up(terminal.home, name, listen, no_discovery)
        terminal.doing("Reaching the machine that made the invite")
        node = join_with(terminal.home, tidy)
    if node["was_member"]:
        terminal.remark(f"It was a {node['role']} member already, so the invite was not needed.")
    terminal.report(node, f"This machine is {node['name']}, in the mesh of {node['inviter']}. Try `meshnode peers`.")


def join_with(home: Home, code: str) -> Report:
    try:
        return call(home, "join", code=code)
    except Refused as refusal:
        if refusal.reason != "removed":
            raise
    start_afresh(home)
    return call(home, "join", code=code)


def tidy_code(pasted: str) -> str:
    from invites import codes

    try:
        return str(codes.parse(pasted))
    except codes.BadCode as error:
        raise Refused("bad_code", str(error)) from error
