"""Letting a machine outside the mesh reach some agents, and being such a guest."""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

import click

from meshnode.cli import suggestions
from meshnode.cli.approving import pairing_in_words
from meshnode.cli.calls import call, reading
from meshnode.cli.commands import command, seconds_option
from meshnode.cli.lifecycle import set_up
from meshnode.cli.terminal import WAIT_RAN_OUT, Report, Terminal
from meshnode.core import limits
from meshnode.core.wording import age_in_words
from meshnode.thin.errors import Refused


def _terms(function: Callable[..., None]) -> Any:
    for option in (
        click.option("--address", "addresses", multiple=True, metavar="HOST:PORT", help="A tunnel that leads here."),
        click.option("--same-access/--read-only", default=None, help="What a guest's hosted run may do. Read-only."),
        click.option("--auto-reply/--approve-replies", default=None, help="Whether replies wait for you. They do."),
        click.option("--instruction", help="Your standing instruction for its guests' mail."),
        click.option("--description", help="What the guest sees before it accepts."),
        click.option("--name", help="What the guest sees it called. By default the first agent's name."),
    ):
        function = option(function)
    return function


@command(examples=["meshnode share reviewer --description 'Reviews pull requests for the shop'"])
@click.argument("agents", metavar="AGENT...", nargs=-1, required=True, shell_complete=suggestions.own_agents)
@_terms
@click.option("--reusable", is_flag=True, help="Make a link that works like a password, with no code to compare.")
def share(terminal: Terminal, **terms: Any) -> None:
    """Let an outsider write to these agents, and to no others. It prints a link for `meshnode add`."""
    _hand_out(terminal, call(terminal.home, "share", terms=_given(terms)))


@command(examples=["meshnode rotate reviewer"])
@click.argument("share_id", metavar="ID", shell_complete=suggestions.share_ids)
def rotate(terminal: Terminal, share_id: str) -> None:
    """End a share's link and make a new one. Its present guests stay."""
    _hand_out(terminal, call(terminal.home, "rotate", id=share_id))


@command(examples=["meshnode revoke reviewer"])
@click.argument("share_id", metavar="ID", shell_complete=suggestions.share_ids)
def revoke(terminal: Terminal, share_id: str) -> None:
    """End a share at once, by its id or name.

    That ends its link, its guests, their connections, runs and unread mail.
    """
    ended = call(terminal.home, "revoke", id=share_id)
    lines = [f"Revoked {ended['name']}. Shut out: {', '.join(each['name'] for each in ended['guests']) or 'nobody'}."]
    lines += [
        f"You are also a guest of {name}, so its unread mail stays, and it can write to the agents that have asked it. "
        f"`meshnode forget {name}` ends that."
        for name in ended["still_hosts"]
    ]
    terminal.report(ended, "\n".join(lines))


@command(examples=["meshnode shares", "meshnode shares reviewer --auto-reply"])
@click.argument("share_id", metavar="[ID]", required=False, shell_complete=suggestions.share_ids)
@click.option("--agents", multiple=True, metavar="AGENT,...", help="Share these instead.")
@_terms
def shares(terminal: Terminal, share_id: str | None, **terms: Any) -> None:
    """List the shares and their guests, or change one."""
    if _given(terms) and not share_id:
        raise click.UsageError("Give the ID of the share to change.")
    found = call(terminal.home, "shares", id=share_id, terms=_given(terms))
    parts = list(map(_share_in_words, found["shares"])) or ["Nothing is shared. `meshnode share AGENT` makes a link."]
    if found["guests_off"]:
        parts.append("Guests are turned off. `meshnode resume --guests` lets them in again.")
    terminal.report(found, "\n\n".join(parts))


@command(examples=["meshnode add LINK --name ana"])
@click.argument("link", nargs=-1, required=True)
@click.option("--name", "known_as", help="What to call it here, as in agent@NAME. By default its own name.")
@seconds_option("--wait", help="Wait this long for its owner to confirm. At a terminal, ten minutes.")
def add(terminal: Terminal, link: tuple[str, ...], known_as: str | None, wait: float | None) -> None:
    """Become a guest of the agents that a link shares. It needs no mesh."""
    home, pasted = terminal.home, " ".join(link)
    terminal.doing("Reaching the machine that made the link")
    if not os.path.exists(home.settings):
        set_up(home, os.environ.get("MESHNODE_NAME"), os.environ.get("MESHNODE_LISTEN"), no_discovery=False)
    offer = call(home, "look", link=pasted)
    about = f' It says: "{" ".join(offer["description"].split())}"' if offer["description"] else ""
    addresses = ", ".join(f"{agent}@{known_as or offer['name']}" for agent in offer["agents"])
    naming = "" if known_as else " --name chooses the part after the @."
    terminal.remark(f"The link lets you write to {addresses}.{naming}{about}")
    if not terminal.agrees("Add it?", default=True):
        raise Refused("not_confirmed", "Nothing was added, and the link is still good. To add it, use --yes.")
    host = call(home, "add", link=pasted, known_as=known_as or offer["name"])
    wait = limits.PAIRING_LIFETIME if wait is None and _is_attended(terminal) else wait
    if host["code"] and wait:
        terminal.remark(_host_in_words(host))
        terminal.doing("Waiting for them to confirm")
        with reading(home, "await_confirmation", wait, known_as=host["name"]) as host:
            pass
    if host["status"] == "rejected":
        raise Refused("link_rejected", f"The owner of {host['name']} has not confirmed this machine.")
    terminal.report(host, _host_in_words(host))
    if host["code"] and wait:
        sys.exit(WAIT_RAN_OUT)


@command(examples=["meshnode forget ana"])
@click.argument("known_as", metavar="NAME", shell_complete=suggestions.hosts)
def forget(terminal: Terminal, known_as: str) -> None:
    """Stop being a guest of NAME. This undoes `add`."""
    forgotten = call(terminal.home, "forget", known_as=known_as)
    terminal.report(forgotten, f"Forgot {forgotten['name']}.")


def _given(terms: Report) -> Report:
    listed = {
        name: [each for typed in terms[name] for each in typed.split(",") if each] for name in ("agents", "addresses")
    }
    return {name: value for name, value in (terms | listed).items() if value not in (None, [])}


def _is_attended(terminal: Terminal) -> bool:
    return not terminal.as_json and terminal.has_keyboard


def _hand_out(terminal: Terminal, made: Report) -> None:
    for warning in made["warnings"]:
        terminal.remark(f"meshnode: {warning}")
    kind = (
        f"It works like a password, until `meshnode rotate {made['id'][:8]}` or `meshnode revoke {made['id'][:8]}`."
        if made["reusable"]
        else "It is good once, for ten minutes. The guest then sees six digits: confirm with `meshnode approve DIGITS`."
    )
    terminal.report(
        made, f"Have the guest run this, on a machine with meshnode:\n\n  meshnode add {made['link']}\n\n{kind}"
    )
    if _is_attended(terminal) and not (made["reusable"] or terminal.yes):
        _await_guest(terminal, made["id"])


def _await_guest(terminal: Terminal, share_id: str) -> None:
    terminal.doing("Waiting for the guest. Ctrl-C leaves the link open", at_once=True)
    deadline = time.monotonic() + limits.PAIRING_LIFETIME
    while time.monotonic() < deadline:
        for pairing in call(terminal.home, "held")["pairings"]:
            if pairing["share"] == share_id:
                agreed = terminal.agrees(f"{pairing_in_words(pairing)} Does it?", default=False)
                call(terminal.home, "approve" if agreed else "deny", ids=[pairing["id"]])
                terminal.remark(f"{pairing['guest']} is {'a guest now' if agreed else 'turned away'}.")
                return
        time.sleep(limits.PAIRING_POLL)
    terminal.remark("meshnode: nobody used the link in time.")
    sys.exit(WAIT_RAN_OUT)


def _share_in_words(share: Report) -> str:
    link = "reusable link" if share["reusable"] else "open link" if share["open"] else "link used"
    replies = "replies leave at once" if share["auto_reply"] else "replies wait for you"
    lines = [f"{share['id']}  {share['name']}: {', '.join(share['agents'])}; {link}; {replies}"]
    lines += [f'  {term}: "{share[term]}"' for term in ("description", "instruction") if share[term]]
    for guest in share["guests"]:
        where = "online" if guest["online"] else f"last seen {age_in_words(guest['last_seen_seconds'])} ago"
        lines.append(f"  {guest['name']}  {'waits for you' if guest['state'] == 'pending' else where}")
    return "\n".join(lines)


def _host_in_words(host: Report) -> str:
    if host["code"]:
        return f"Tell the owner of {host['name']} these digits: {host['code']}. Mail waits here until they confirm."
    return f"Added {host['name']}. You can write to {', '.join(host['agents'])}."
