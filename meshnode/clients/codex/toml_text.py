"""Edits TOML one statement at a time, so that every other line keeps its bytes and its place.

tomlkit alone won't do: it counts a comment as part of the table above it, and deletes it with that table.
"""

import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import tomlkit
from tomlkit.items import Item

Path = tuple[str | int, ...]  # keys, and indexes into arrays
_BOM = "\ufeff"


class _Statement(NamedTuple):
    """One header, assignment, comment or blank line, with its text as written."""

    text: str
    table: Path  # the table that it is in, or that it opens
    keys: Path = ()  # the dotted key, if it is an assignment
    is_header: bool = False

    @property
    def path(self) -> Path | None:
        """The path that the statement defines, or None for a comment or a blank line."""
        return self.table + self.keys if self.keys or self.is_header else None


class TomlText:
    """TOML text that can be read and edited by path. `str()` gives the text back."""

    def __init__(self, text: str) -> None:
        """Raise `TOMLDecodeError` for invalid text. `get` raises it too, after an edit that TOML doesn't allow."""
        self._bom = _BOM * text.startswith(_BOM)
        self._body = text.removeprefix(_BOM)
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self.get()

    def __str__(self) -> str:
        return self._bom + self._body

    def get(self, *path: str | int) -> Any:
        """Return the value at a path, or None if there is none."""
        with suppress(LookupError, TypeError):
            return _descend(tomllib.loads(self._body), path)
        return None

    def put(self, path: Path, value: object) -> None:
        """Set a value. It must be a table, or have a top-level key."""
        if self.get(*path) == value or self._edit_inline(path, value):
            return
        self.delete(path)
        if isinstance(value, dict):
            self._add_table(f"[{_dotted(path)}]", value)
            return
        statements = list(self._statements())
        # A comment that comes before the first table is about that table, unless it is an editor's `#:` directive.
        at_top = [i for i, each in enumerate(statements, 1) if not each.table and (each.keys or each.text[:2] == "#:")]
        place, texts = max(at_top, default=0), [each.text for each in statements]
        self._body = self._ended("".join(texts[:place])) + self._line(path, value) + "".join(texts[place:])

    def append(self, path: Path, table: dict[str, object]) -> None:
        """Add a table to the end of an array of tables."""
        if not self._edit_inline((*path, len(self.get(*path) or [])), table):
            self._add_table(f"[[{_dotted(path)}]]", table)

    def delete(self, path: Path) -> None:
        if self.get(*path) is None or self._edit_inline(path, None):
            return
        kept: list[_Statement] = []
        for statement in self._statements():
            if statement.path is None or statement.path[: len(path)] != path:
                kept.append(statement)
            elif statement.is_header and kept and not kept[-1].text.strip():
                kept.pop()
        self._body = "".join(statement.text for statement in kept)

    def _edit_inline(self, path: Path, value: object) -> bool:
        """Change a path that lies inside the value of one assignment, and return False if it lies in none.

        A value of None deletes.
        """
        statements = list(self._statements())
        for index, statement in enumerate(statements):
            given = statement.table + statement.keys
            if statement.keys and path[: len(given)] == given and (path != given or value is not None):
                document = tomlkit.parse(statement.text)
                _change(document, path[len(statement.table) :], value)
                statements[index] = statement._replace(text=document.as_string())
                self._body = "".join(each.text for each in statements)
                return True
        return False

    def _add_table(self, header: str, table: dict[str, object]) -> None:
        gap = self._newline if self._body else ""
        lines = "".join(self._line((key,), value) for key, value in table.items())
        self._body = self._ended(self._body) + gap + header + self._newline + lines

    def _line(self, path: Path, value: object) -> str:
        return f"{_dotted(path)} = {_inline(value).as_string()}{self._newline}"

    def _ended(self, text: str) -> str:
        return text + self._newline if text and not text.endswith("\n") else text

    def _statements(self) -> Iterator[_Statement]:
        """Split the text into statements. Each is the fewest lines that are valid TOML by themselves."""
        table: Path = ()
        entries = Counter[Path]()  # how many each array of tables has had so far
        text, lines = "", self._body.split("\n")
        for line in [*(each + "\n" for each in lines[:-1]), *filter(None, lines[-1:])]:
            text += line
            try:
                parsed = tomllib.loads(text)
            except tomllib.TOMLDecodeError:
                continue
            if is_header := text.lstrip().startswith("["):
                table = _opened(_keys(parsed), entries, is_entry=text.lstrip().startswith("[["))
            yield _Statement(text, table, _keys_given(text) if parsed and not is_header else (), is_header)
            text = ""


def _opened(keys: Path, entries: Counter[Path], *, is_entry: bool) -> Path:
    """Return the path of the table that a header opens, with an index after each array of tables on the way."""
    path: Path = ()
    for depth, key in enumerate(keys, 1):
        path += (key,)
        entries[path] += is_entry and depth == len(keys)
        if entries[path]:
            path += (entries[path] - 1,)
    return path


def _keys(parsed: object) -> Path:
    if not (isinstance(parsed, dict) and parsed):
        return ()
    ((key, inner),) = parsed.items()
    return (key, *_keys(inner))


def _keys_given(statement: str) -> Path:
    """Return the dotted key of an assignment. A quoted key may hold an equals sign, so each one is tried."""
    for end in (index for index, character in enumerate(statement) if character == "="):
        with suppress(tomllib.TOMLDecodeError):
            return _keys(tomllib.loads(f"{statement[:end]} = 0"))
    return ()


def _descend(holder: Any, path: Path) -> Any:
    for key in path:
        holder = holder[key]
    return holder


def _change(holder: Any, path: Path, value: object) -> None:
    """Set a path in a tomlkit value, and create what is missing on the way. A value of None deletes."""
    key, *rest = path
    is_there = key < len(holder) if isinstance(key, int) else key in holder
    if rest and is_there:
        _change(holder[key], tuple(rest), value)
    elif rest:
        inner = rest.pop()
        _change(holder, (key, *rest), [value] if isinstance(inner, int) else {inner: value})
    elif value is None:
        del holder[key]
    elif isinstance(key, int) and not is_there:
        holder.append(_inline(value))
    else:
        holder[key] = _inline(value)


def _inline(value: Any) -> Item:
    """Convert a value to a tomlkit item that is written on one line."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _inline(each) for key, each in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    item: Item = tomlkit.item(value)
    return item


def as_value(value: object) -> str:
    """Write a value as TOML on one line."""
    return _inline(value).as_string()


def _dotted(path: Path) -> str:
    return ".".join(tomlkit.key(str(key)).as_string() for key in path)
