"""Reads the manual's Markdown."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]

_RANDOM = r"\b[0-9a-f]{24}\b|\b[0-9a-f]{12}\b"  # an id, or a fence's mark
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


def page(name):
    return (CHECKOUT / name).read_text()


def blocks(text, language):
    return [body for each, body in _FENCE.findall(text) if each == language]


def prose(text):
    return _FENCE.sub("", text)


def spans(text):
    """What stands between backticks."""
    return re.findall(r"`([^`]+)`", prose(text))


def rows(text, first_heading=None):
    """The cells of each row of each table, or of those whose first column has that heading."""
    found = []
    for table in re.findall(r"(?:^\|.*\n)+", prose(text), re.M):
        heading, _, *body = map(_cells, table.splitlines())
        if first_heading in (None, heading[0]):
            found += body
    return found


def _cells(line):
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]


def source(*packages):
    """All the text of those packages' code."""
    files = [path for each in packages for path in (CHECKOUT / each).rglob("*") if path.suffix in (".py", ".sh")]
    return "\n".join(path.read_text() for path in files)


class Transcript:
    """Compares real output with what a page shows, in which `…` stands for text that is left out.

    Ids and the marks of fences differ in each run, so each on the page stands for the first real one in its place.
    """

    def __init__(self):
        self._real = {}  # by the value on the page

    def with_real_ids(self, typed):
        """Return what the page says to type, with the ids of this run. An id may be cut to six digits."""
        for value, real in self._real.items():
            typed = re.sub(rf"\b{value[:6]}\b", real[:6], typed.replace(value, real))
        return typed

    def expect(self, shown, printed):
        match = re.fullmatch(self._pattern(shown), printed)
        assert match, f"meshnode printed\n{printed}\nand the page shows\n{shown}"
        self._real |= {name.removeprefix("_"): real for name, real in match.groupdict().items()}

    def _pattern(self, shown):
        seen = set()

        def random(value):
            if value[0] in self._real:
                return self._real[value[0]]
            if value[0] in seen:
                return f"(?P=_{value[0]})"
            seen.add(value[0])
            return f"(?P<_{value[0]}>[0-9a-f]{{{len(value[0])}}})"

        pattern = re.escape(shown).replace("\\\n", "\n").replace("\\ ", " ")
        pattern = re.sub(r"\d+(?= s ago)|(?<=pid )\d+", r"\\d+", pattern)
        pattern = re.sub(r"^…\n", r"(?:.*\\n)*", pattern, flags=re.M).replace("…", ".*")
        return re.sub(_RANDOM, random, pattern)
