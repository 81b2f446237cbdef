"""One-off links, for a reader that has only curl."""

import json
import sys
import time

import click

from meshnode.cli import outgoing_files, suggestions
from meshnode.cli.calls import call, reading
from meshnode.cli.commands import as_agent, command, seconds_option, table
from meshnode.cli.sending import in_fence, read_text
from meshnode.cli.terminal import WAIT_RAN_OUT, Report, Terminal
from meshnode.core import limits
from meshnode.core.texts import check_text, standing_instructions
from meshnode.core.wording import age_in_words, size_in_words

_NO_ANSWER = {
    "open": "has not been opened. A later answer goes to the inbox.",
    "opened": "has been opened, but not answered. A later answer goes to the inbox.",
    "answered": "was answered. The answer is in the inbox, or has been taken from there.",
    "unanswered": "was opened, and the time for an answer is over.",
    "expired": "has expired unopened.",
    "revoked": "has been revoked.",
}


@command(
    examples=[
        "meshnode link plan.md --wait-reply 20m",
        "meshnode link --note 'Which port does staging use?'",
        "meshnode link --list",
    ]
)
@click.argument("file", required=False, shell_complete=suggestions.files)
@click.option("--note", metavar="TEXT", help="Share this text, not a file. A TEXT of - reads standard input.")
@click.option(
    "--links", "readers", type=click.IntRange(1, limits.ONE_OFF_READERS), metavar="N", help="Make one per reader."
)
@click.option("--address", "addresses", multiple=True, metavar="HOST:PORT", help="Add an address, such as a tunnel's.")
@seconds_option("--wait-reply", "wait", help="Wait for the answer and print it. Exit 3 if none comes.")
@click.option("--id", "ids", multiple=True, metavar="ID", help="With --wait-reply, wait on a link made earlier.")
@click.option("--list", "listing", is_flag=True, help="List the links and what has become of them.")
@click.option("--revoke", metavar="ID", help="Take a link back.")
@as_agent()
def link(
    terminal: Terminal,
    file: str | None,
    note: str | None,
    readers: int | None,
    addresses: tuple[str, ...],
    wait: float | None,
    ids: tuple[str, ...],
    listing: bool,
    revoke: str | None,
    agent: str | None,
) -> None:
    """Hand FILE to a reader who has only curl. They can fetch it once, and answer once."""
    makes = file is not None or note is not None
    if (file is not None) + (note is not None) + bool(ids) + listing + (revoke is not None) != 1:
        raise click.UsageError("Give one of FILE, --note, --id, --list and --revoke.")
    if not makes and (readers or addresses or (wait is not None and not ids)):
        raise click.UsageError("--links and --address go with FILE or --note, and --wait-reply with those or --id.")
    if listing:
        found = call(terminal.home, "links", agent=agent)
        terminal.report(found, table(list(map(_row, found["links"]))) or "There is no link.")
    elif revoke is not None:
        revoked = call(terminal.home, "revoke_link", id=revoke, agent=agent)
        late = " It had been opened already, so this only stops an answer." if revoked["opened_at"] else ""
        terminal.report(revoked, f"Revoked {revoked['id']}.{late}")
    elif ids:
        _await_answers(terminal, [{"id": each} for each in ids], wait or 0, agent, {})
    else:
        from meshnode.core.endpoints import typed_endpoint

        endpoints = list(map(typed_endpoint, addresses))
        content = _content(terminal, file, note, readers or 1)
        made = call(terminal.home, "link", readers=readers or 1, addresses=endpoints, agent=agent, **content)
        _show(terminal, made, more_follows=wait is not None)
        if wait is not None:
            _await_answers(terminal, made["links"], wait, agent, made)


def _content(terminal: Terminal, file: str | None, note: str | None, readers: int) -> Report:
    if file is None or file == "-":
        text = read_text(terminal, file or note or "")
        check_text(text)
        return {"note": text}
    whom = "whoever has the link" if readers == 1 else f"whoever has one of {readers} links"
    return {"file": outgoing_files.confirmed(terminal, [file], whom)[0]}


def _show(terminal: Terminal, made: Report, *, more_follows: bool) -> None:
    if terminal.as_json and more_follows:
        # Standard output takes one object, at the end, and no answer can come until someone has the line.
        terminal.remark(json.dumps(made))
    else:
        terminal.report(made, _in_words(made["links"]))
    if made["warning"]:
        terminal.remark(f"meshnode: {made['warning']}")


def _in_words(links: list[Report]) -> str:
    parts = [
        f"Link {each['id']}. The reader pastes this line into a terminal, with a file name after it to save it:\n\n"
        f"{each['line']}\n\nOr this into an agent:\n\n{each['prompt']}"
        for each in links
    ]
    ending = (
        f"{'It' if len(links) == 1 else 'Each'} opens once, within {limits.ONE_OFF_LIFETIME // limits.MINUTE} "
        "minutes, for whoever has it, while this node runs. `meshnode link --revoke ID` takes it back."
    )
    return "\n\n----\n\n".join([*parts, ending])


def _await_answers(terminal: Terminal, links: list[Report], wait: float, agent: str | None, made: Report) -> None:
    terminal.doing("Waiting for the answer")
    with reading(terminal.home, "await_link_answers", wait, ids=[each["id"] for each in links], agent=agent) as found:
        as_made = {each["id"]: each for each in links}
        outcomes = [as_made.get(each["id"], {}) | each for each in found["links"]]
        replies = [each["reply"] for each in outcomes if each["reply"]]
        if replies or terminal.as_json:
            words = "\n\n".join([*standing_instructions(replies), *map(in_fence, replies)])
            terminal.report({**made, **outcomes[0], "links": outcomes}, words)
    unanswered = [each for each in outcomes if not each["reply"]]
    for each in unanswered:
        held = each["reply_held"] and "was answered, and the answer is held for a person. See `meshnode held`."
        terminal.remark(f"meshnode: link {each['id']} {held or _NO_ANSWER[each['state']]}")
    if unanswered:
        sys.exit(WAIT_RAN_OUT)


def _row(link: Report) -> list[str]:
    left = f" for {age_in_words(max(0, link['expires_at'] - time.time()))}" if link["state"] == "open" else ""
    return [link["id"], link["state"] + left, link["from"], link["name"] or "(a note)", size_in_words(link["size"])]
