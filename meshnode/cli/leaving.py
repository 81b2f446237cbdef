"""Taking this machine out of its mesh. It keeps its mail, and starts a mesh of its own with new keys."""

import click

from meshnode.cli.calls import call
from meshnode.cli.commands import command
from meshnode.cli.lifecycle import start, stop
from meshnode.cli.terminal import Report, Terminal
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home


def start_afresh(home: Home) -> Report:
    """A removed key never returns, so the machine gets another."""
    from meshnode.node import daemon

    stop(home)
    daemon.create_keys(home)
    return start(home)


@command(examples=["meshnode leave"])
@click.option("--copy", is_flag=True, help="This is a copy of another machine, which is to stay in the mesh.")
def leave(terminal: Terminal, copy: bool) -> None:
    """Take this machine out of its mesh. It keeps the mail that it has."""
    left = _leave(terminal, "Leave the mesh", tell=not copy)
    lines = [f"This machine has left, and is alone in a mesh of its own, as {left['name']}."]
    if left["former"] and not left["told"] and not copy:
        lines.append(f"No member was on to hear of it. Run `meshnode remove {left['former_name']}` on one of them.")
    terminal.report(left, "\n".join(lines))


@command(examples=["meshnode refound"])
def refound(terminal: Terminal) -> None:
    """Found a new mesh, when the old one can't be trusted."""
    left = _leave(terminal, "Found a new mesh", tell=True)
    terminal.report(
        left,
        f"{left['name']} has founded a new mesh. No member, invite or key of the old one counts in it.\n"
        f"The old one had: {', '.join(left['former']) or 'no other machine'}.\n"
        "On each machine that you trust, run `meshnode leave`, and then use a new `meshnode invite` from here.",
    )


def _leave(terminal: Terminal, action: str, *, tell: bool) -> Report:
    before = call(terminal.home, "status")
    if before["outgoing"]:
        terminal.remark(f"{before['outgoing']} of this machine's messages are still on their way, and will end.")
    if before["others"] and not terminal.agrees(f"{action}? Coming back takes a new invite.", default=False):
        raise Refused("not_confirmed", "Nothing was changed. To go ahead, add --yes.")
    terminal.doing("Leaving, and starting the node with new keys")
    farewell = call(terminal.home, "leave", tell=tell)
    return {**start_afresh(terminal.home), **farewell, "former_name": before["name"]}
