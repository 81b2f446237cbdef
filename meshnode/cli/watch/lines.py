"""Reports as cells and paragraphs. All text passes through `plain`, so that no markup or escape code takes effect.

Colour never says anything that a word or a mark doesn't say too.
"""

import time

from textual.content import Content

from meshnode.cli.terminal import Report, printable
from meshnode.core import limits
from meshnode.core.wording import age_in_words, size_in_words

GOOD, BUSY, WAITING, BAD, QUIET = "ansi_green", "ansi_cyan", "ansi_yellow", "ansi_red", "dim"

_STYLES = {
    **dict.fromkeys(("read", "idle", "listening"), GOOD),
    **dict.fromkeys(("delivered", "unread", "working", "open"), BUSY),
    **dict.fromkeys(("queued", "relayed", "held", "paused", "awaiting_approval", "declined"), WAITING),
    **dict.fromkeys(("refused", "expired", "unresponsive"), BAD),
}
_PATHS = {"lan": "LAN", "tailscale": "Tailscale"}
_SHORTER = {"awaiting_approval": "at a prompt"}

Cells = list[Content]


def plain(text: str, style: str = "") -> Content:
    return Content.styled(printable(text), style) if style else Content(printable(text))


def flat(text: str, style: str = "") -> Content:
    return plain(" ".join(printable(text).split()), style)


def state(word: str) -> Content:
    return flat(_SHORTER.get(word, word), _STYLES.get(word, QUIET))


def age(seconds: float) -> str:
    return age_in_words(seconds).replace(" min", " m").replace(" ", "")


def machine(report: Report) -> Cells:
    if not report["online"]:
        seen = report["last_seen_seconds"]
        return [flat(f"○ {report['name']}", QUIET), plain("off" if seen is None else f"off {age(seen)}", QUIET)]
    name = Content.assemble(("● ", GOOD), flat(report["name"], "bold" if report["self"] else ""))
    if report["self"]:
        return [name, plain("here", QUIET)]
    path = f"via {report['via'][0]}" if report["via"] else _PATHS.get(report["path"], report["path"] or "")
    milliseconds = report["round_trip_ms"]
    speed = "" if milliseconds is None else f"{milliseconds:.{1 if milliseconds < 10 else 0}f} ms"
    return [name, flat(path), plain(speed.rjust(6), QUIET)]


def agent(report: Report) -> Cells:
    is_away = report["state"] in ("closed", "offline")
    standing = state("hosted" if report["hosted"] and report["state"] == "closed" else report["state"])
    if report["state"] in ("idle", "open", "working") and not report["wakeable"]:
        standing = plain(f"{report['state']}, no wake", WAITING)
    about = report["about"] or " ".join(filter(None, [report["client"], report["branch"]]))
    return [flat(report["address"], QUIET if is_away else ""), standing, flat(about, QUIET)]


def route(message: Report) -> Content:
    return Content.assemble(flat(message["from"]), (" → ", QUIET), flat(message["to"]))


def headline(message: Report, here: str) -> Cells:
    """Addresses on this machine lose its name, to leave room for the text."""
    sender, recipient = (message[end].removesuffix(f"@{here}") for end in ("from", "to"))
    return [
        plain(age(message["age_seconds"]).rjust(4), QUIET),
        flat(sender),
        Content.assemble(("→ ", QUIET), flat(recipient)),
        state(message["state"]),
        flat(message["first_line"]),
    ]


def stuck(item: Report, here: str) -> Cells:
    if item["message"]:
        return headline(item["message"], here)
    return [plain(""), flat(item["machine"]), plain(""), plain(item["kind"], WAITING)]


def claim(report: Report) -> Cells:
    left = f"{age(report['expires_in_seconds'])} left" if report["holder"] else ""
    return [
        flat(report["name"], "bold"),
        flat(report["holder"] or "free"),
        plain(left, QUIET),
        flat(report["reason"]),
    ]


def journey(steps: list[Report]) -> Content:
    return Content("\n").join(
        Content.assemble(
            ("● " if step is steps[-1] else "│ ", _STYLES.get(step["step"], QUIET)),
            state(step["step"]).truncate(11, pad=True),
            plain(_clock(step["at"]).rjust(max(len(_clock(each["at"])) for each in steps)) + "  ", QUIET),
            flat(step["detail"]),
        )
        for step in steps
    )


def body(message: Report, characters: int) -> Content:
    """Its text and its files."""
    parts = [plain(message["text"][:characters].rstrip())]
    if (rest := len(message["text"]) - characters) > 0:
        command = "held" if message["state"] == "held" else f"thread {message['id'][:12]}"
        parts.append(plain(f"… and {rest:,} more characters, which `meshnode {command}` prints.", f"bold {WAITING}"))
    parts += [flat(f"+ {file['name']}, {size_in_words(file['size'])}", BUSY) for file in message["files"]]
    return Content("\n").join(part for part in parts if part)


def quoted(text: Content, width: int) -> Content:
    """With a bar of ours before each line, so that none of it can pass for the screen's own words."""
    bar = plain("│ ", QUIET)
    return Content("\n").join(bar + line for line in text.wrap(max(1, width - len(bar))))


def takes_reply(message: Report) -> bool:
    return not (message["outgoing"] or message["notice"])


def _clock(at: float | None) -> str:
    if at is None:
        return ""
    return time.strftime("%H:%M:%S" if time.time() - at < limits.DAY / 2 else "%b %d %H:%M", time.localtime(at))
