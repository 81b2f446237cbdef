"""Sending from a terminal. It needs no click, which takes longer to import than a message takes to arrive."""

import os
import sys
from codecs import BOM_UTF8
from functools import partial

from meshnode.cli.calls import ask_briefly, reading
from meshnode.cli.terminal import WAIT_RAN_OUT, Report, Terminal
from meshnode.core import limits
from meshnode.core.texts import check_size, check_text, fenced, fenced_file
from meshnode.thin.errors import Refused
from meshnode.thin.home import Home

_FAILED = ("refused", "expired")
_BAR = 30  # characters


def send_if_plain(home: Home, words: list[str]) -> bool:
    """Takes the usual forms of `meshnode send`, and leaves any other to click."""
    match [word for word in words if word != "--json"]:
        case [address, text]:
            agent = os.environ.get("MESHNODE_AGENT", "")
        case [address, text, "--as", agent] | ["--as", agent, address, text]:
            pass
        case _:
            return False
    if any(word.startswith("-") and word != "-" for word in (address, text, agent)):
        return False
    terminal = Terminal(home, as_json="--json" in words, yes=False)
    with terminal.showing_errors():
        send_and_report(terminal, text, wait=None, agent=agent or None, to=address)
    return True


def send_and_report(terminal: Terminal, typed: str, wait: float | None, **arguments: object) -> None:
    text = read_text(terminal, typed)
    if text or not arguments.get("files"):
        check_text(text)
    is_labelled = any(arguments.get(label) is not None for label in ("files", "intent", "quiet", "spawns"))
    call = "send_labelled" if is_labelled else "send"
    stamp = os.urandom(16).hex()
    terminal.doing(partial(_progress, terminal.home, stamp, wait), at_once=bool(arguments.get("files")))
    try:
        with reading(terminal.home, call, wait or 0, text=text, stamp=stamp, **arguments) as report:
            messages = report.get("recipients", [report])
            terminal.report(report, "\n\n".join(_outcome(each, named="recipients" in report) for each in messages))
    except KeyboardInterrupt as interrupt:
        cure = "`meshnode sent` shows whether the message has gone, and a reply goes to the inbox."
        raise Refused("interrupted", f"Stopped waiting. {cure}") from interrupt
    for message in messages:
        _require_success(terminal, message)
    for message in messages:
        _require_reply(terminal, message, wait)


def _progress(home: Home, stamp: str, wait: float | None) -> str:
    found = ask_briefly(home, "progress", stamp=stamp) or {}
    if (share := found.get("share")) is not None:
        return f"Sending [{'#' * round(share * _BAR):{_BAR}}] {share:4.0%}"
    return f"{found['summary']}\nWaiting for the reply" if wait and found.get("summary") else "Sending"


def _outcome(message: Report, *, named: bool) -> str:
    spawned = message.get("address") if message["state"] not in _FAILED else None
    heading = f"To {message['to']}:" if named else spawned
    return "\n".join(filter(None, [heading, in_fence(message["reply"]) if message["reply"] else in_words(message)]))


def _require_success(terminal: Terminal, message: Report) -> None:
    if message["state"] in _FAILED:
        raise Refused(
            message["state"], message["summary"] if terminal.as_json else f"The message was {message['state']}."
        )
    if message["reply"] and message["reply"].get("failure"):
        raise Refused("run_failed", "The session that was started for it gave no answer. The reply says why.")


def _require_reply(terminal: Terminal, message: Report, wait: float | None) -> None:
    if message["reply"] or not (wait or message["reply_held"]):
        return
    if message["reply_held"]:
        terminal.remark("meshnode: the reply is held for a person to release. See `meshnode held`.")
    elif asker := message.get("waiting_for_you"):
        terminal.remark(f"meshnode: {asker} is waiting for you, so the wait was cut short. See `meshnode inbox`.")
    else:
        maybe = " Its owner may have to approve it first." if message.get("to_host") else ""
        terminal.remark(f"meshnode: no reply came in {wait:g} s.{maybe} A later one goes to the inbox.")
    sys.exit(WAIT_RAN_OUT)


def read_text(terminal: Terminal, typed: str) -> str:
    if typed != "-":
        return typed
    if terminal.has_keyboard:
        terminal.remark("Type the text, then Ctrl-D on a line of its own.")
    data = sys.stdin.buffer.read(len(BOM_UTF8) + limits.TEXT_BYTES + 1).removeprefix(BOM_UTF8) if sys.stdin else b""
    check_size(len(data))
    return data.decode(errors="surrogateescape")


def in_fence(message: Report) -> str:
    return "\n".join([fenced(message, _mark), *(fenced_file(message, file, _mark) for file in message["files"])])


def in_words(message: Report) -> str:
    heading = " ".join(filter(None, [message["id"], message["state"]]))
    return "\n".join(filter(None, [heading, message["summary"], message["warning"]]))


def _mark() -> str:
    return os.urandom(6).hex()
