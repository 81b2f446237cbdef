"""What waits for the owner: mail that has come, mail that would leave, and would-be guests."""

import click

from meshnode.cli.calls import call
from meshnode.cli.commands import command
from meshnode.cli.sending import in_fence
from meshnode.cli.terminal import Report, Terminal
from meshnode.core.wording import HOLDS, counted

_ids = click.argument("ids", metavar="[ID]...", nargs=-1)


@command(examples=["meshnode held"])
def held(terminal: Terminal) -> None:
    """Show all that waits for your approval, in full."""
    found = call(terminal.home, "held")
    parts = [
        f"{each['id']}  for {each['to']}, since {HOLDS.get(each['reason'], each['reason'])} ({each['reason']})\n"
        + in_fence(each)
        for each in found["messages"]
    ]
    parts += [f"{each['id']}  would go to {each['to']}\n{in_fence(each)}" for each in found.get("replies", ())]
    parts += [f"{each['id']}  {pairing_in_words(each)}" for each in found.get("pairings", ())]
    parts += ["`meshnode approve ID` lets one through, and `meshnode deny ID` refuses it."] if parts else []
    terminal.report(found, "\n\n".join(parts) or "No mail is held.")


@command(examples=["meshnode approve 3f9a1c", "meshnode approve 482 913"])
@_ids
@click.option("--all", "everything", is_flag=True, help="All held mail. A guest is confirmed only by its id or code.")
def approve(terminal: Terminal, ids: tuple[str, ...], everything: bool) -> None:
    """Let held mail through, or confirm a guest. A guest is confirmed by the six digits that it shows."""
    _decide(terminal, "approve", "Released", "Confirmed", ids, everything)


@command(examples=["meshnode deny 3f9a1c"])
@_ids
@click.option("--all", "everything", is_flag=True, help="All held mail.")
def deny(terminal: Terminal, ids: tuple[str, ...], everything: bool) -> None:
    """Refuse held mail or a would-be guest. Its sender is told."""
    _decide(terminal, "deny", "Refused", "Turned away", ids, everything)


def pairing_in_words(pairing: Report) -> str:
    return f"{pairing['guest']} wants to be a guest. Ask whether its screen shows {pairing['code']}."


def _decide(
    terminal: Terminal, name: str, of_mail: str, of_guests: str, ids: tuple[str, ...], everything: bool
) -> None:
    if bool(ids) == everything:
        raise click.UsageError("Give the ids that `meshnode held` lists, or --all.")
    is_spaced_code = [len(each) for each in ids] == [3, 3]
    done = call(terminal.home, name, ids=["".join(ids)] if is_spaced_code else ids or None)
    count, guests = len(done["messages"]) + len(done.get("replies", ())), done.get("pairings", ())
    words = [f"{of_mail} {counted(count, 'message')}."] if count or not guests else []
    if everything and call(terminal.home, "held").get("pairings"):
        words.append("A guest is still waiting: give the six digits that it shows. See `meshnode held`.")
    terminal.report(done, " ".join([*words, *(f"{of_guests} {each['guest']}." for each in guests)]))
