"""Sending, reading and following mail."""

import sys
import time
from collections.abc import Callable
from typing import Any

import click

from meshnode.cli import outgoing_files, suggestions
from meshnode.cli.calls import call, reading
from meshnode.cli.commands import as_agent, command, seconds_option, table
from meshnode.cli.sending import in_fence, in_words, send_and_report
from meshnode.cli.terminal import WAIT_RAN_OUT, Report, Terminal
from meshnode.core import limits
from meshnode.core.texts import standing_instructions
from meshnode.core.wording import age_in_words
from meshnode.thin.errors import Refused


def message_options(function: Callable[..., None]) -> Any:
    """Those of every command that sends. The function passes them on to `send_typed`."""
    for option in (
        click.option("--quiet/--wake", default=None, help="Wake nobody, as for thanks. The default for news."),
        click.option(
            "--intent",
            type=click.Choice(["question", "fix", "review", "news"], case_sensitive=False),
            help="What kind of message it is, for its reader.",
        ),
        click.option(
            "--file",
            "files",
            multiple=True,
            metavar="PATH",
            help="Attach a file. It asks first.",
            shell_complete=suggestions.files,
        ),
        seconds_option("--wait-reply", "wait", help="Wait for the reply and print it. Exit 3 if none comes."),
        as_agent(),
    ):
        function = option(function)
    return function


@command(
    examples=[
        "meshnode send api@laptop 'Is the migration done?' --wait-reply 2m",
        "git diff | meshnode send reviewer -",
        "meshnode send web@desk 'The build failed' --file build.log --as ci --yes",
    ],
    any_text=True,
)
@click.argument("address", shell_complete=suggestions.addresses)
@click.argument("text", required=False)
@message_options
def send(terminal: Terminal, address: str, text: str | None, **options: Any) -> None:
    """Send TEXT to an agent or a person, at agent@machine.

    A TEXT of - reads standard input. ADDRESS may be several, with commas between, or project:NAME for every live
    agent of a project.
    """
    send_typed(terminal, text, to=address, **options)


@command(examples=["meshnode reply 3f9a1c 'Use /v2/orders.'"], any_text=True)
@click.argument("message_id", metavar="ID", shell_complete=suggestions.received_ids)
@click.argument("text", required=False)
@message_options
def reply(terminal: Terminal, message_id: str, text: str | None, **options: Any) -> None:
    """Answer a message. A TEXT of - reads standard input."""
    if not message_id:
        raise Refused("bad_id", "The id is empty. `meshnode inbox` shows each message's id.")
    send_typed(terminal, text, reply_to=message_id, **options)


@command(examples=["meshnode wait --timeout 10m && meshnode inbox"])
@as_agent()
@seconds_option("--timeout", "--wait", help="Give up after this long, and exit 3.")
def wait(terminal: Terminal, agent: str | None, timeout: float | None) -> None:
    """Block until mail comes, and read none. Quiet mail, which wakes nobody, doesn't count."""
    terminal.doing("Waiting for mail")
    deadline, found = time.monotonic() + (limits.LONGEST_WAIT if timeout is None else timeout), None
    while found is None:
        try:
            with reading(terminal.home, "await_mail", max(0, deadline - time.monotonic()), agent=agent) as found:
                terminal.report(found, f"{found['unread'] or 'No'} unread for {found['address']}.")
        except Refused as refusal:
            if refusal.reason != "node_stopped":  # it outlasts any number of restarts
                raise
    if not found["unread"]:
        sys.exit(WAIT_RAN_OUT)


@command(examples=["meshnode inbox", "meshnode inbox --as ci --wait 5m --json"])
@as_agent()
@seconds_option("--wait", help="If there is no mail, wait for some. Exit 3 if none comes.")
def inbox(terminal: Terminal, agent: str | None, wait: float | None) -> None:
    """Print unread mail, which makes it read."""
    terminal.doing("Waiting for mail")
    with reading(terminal.home, "inbox", wait or 0, agent=agent) as page:
        parts = [in_fence(message) for message in page["messages"]] or [f"No unread mail for {page['address']}."]
        parts[:0] = standing_instructions(page["messages"])
        parts += [f"{page['more']} more unread. Run this again."] if page["more"] else []
        parts += [f"{page['held']} held. See `meshnode held`."] if page["held"] else []
        terminal.report(page, "\n\n".join(parts))
    if wait and not page["messages"]:
        sys.exit(WAIT_RAN_OUT)


@command(examples=["meshnode sent", "meshnode sent 3f9a1c"])
@click.argument("message_id", metavar="[ID]", required=False, shell_complete=suggestions.sent_ids)
@click.option(
    "--last", "count", type=click.IntRange(1, limits.LISTED), default=20, metavar="N", help="How many to list."
)
@as_agent()
def sent(terminal: Terminal, message_id: str | None, count: int, agent: str | None) -> None:
    """Show what has become of one message, or of the latest."""
    found = call(terminal.home, "sent", id=message_id, count=count, agent=agent)
    if message_id is not None:
        terminal.report(found, in_words(found))
        return
    rows = [
        [
            each["id"],
            each["state"],
            f"{age_in_words(max(0, time.time() - each['sent_at']))} ago",
            *_gist(each, "preview"),
        ]
        for each in found["messages"]
    ]
    terminal.report(found, table(rows) or "Nothing has been sent.")


@command(examples=["meshnode cancel 3f9a1c"])
@click.argument("message_id", metavar="ID", shell_complete=suggestions.sent_ids)
@as_agent()
def cancel(terminal: Terminal, message_id: str, agent: str | None) -> None:
    """Take back a message that has not been read. Exit 1 if it is too late."""
    message = call(terminal.home, "cancel", id=message_id, agent=agent)
    terminal.report(message, in_words(message))
    if message["state"] != "cancelled" and not message["cancelling"]:
        raise Refused("too_late", f"It can't be cancelled: it is {message['state']} already.")


def send_typed(terminal: Terminal, typed: str | None, files: tuple[str, ...], **arguments: Any) -> None:
    if typed is None and not files:
        raise click.UsageError("Missing argument 'TEXT'.")
    if not files:
        send_and_report(terminal, typed or "", **arguments)
        return
    paths = outgoing_files.confirmed(terminal, files, arguments.get("to") or "the sender of that message")
    send_and_report(terminal, typed or "", files=paths, **arguments)


def _gist(message: Report, text_field: str) -> list[str]:
    return [f"{message['from']} > {message['to']}", " ".join(message[text_field][:200].split())[:50]]
