"""`meshnode statusline` with options. `entry` takes its plain forms to the thin path."""

import shlex

import click

from meshnode.cli.commands import command
from meshnode.cli.terminal import Terminal
from meshnode.thin import statusline as thin
from meshnode.thin.launch import thin_command


@command(examples=["meshnode statusline", "meshnode statusline -- ~/bin/my-status-line"])
@click.option("--print-command", is_flag=True, help="Print a command that does the same, and starts sooner.")
@click.argument("theirs", nargs=-1, metavar="[-- COMMAND...]")
def statusline(terminal: Terminal, print_command: bool, theirs: tuple[str, ...]) -> None:
    """Print a segment for a client's status line.

    It has this session's address, and what waits for it. With a COMMAND, run that on the same input, and add the
    segment to what it prints. It never starts the node.
    """
    if print_command:
        line = shlex.join(thin_command("statusline", terminal.home, *(("--", *theirs) if theirs else ())))
        terminal.report({"command": line}, line)
    elif not terminal.as_json:
        thin.main(terminal.home, *theirs)
    elif theirs:
        raise click.UsageError("--json doesn't go with a command of your own.")
    else:
        seen = thin.ask_node(terminal.home)
        terminal.report({**(seen or {}), "running": seen is not None, "segment": thin.segment(seen)}, "")
