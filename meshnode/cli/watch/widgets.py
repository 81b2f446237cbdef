"""The parts that the screens share: the link to the node, a list in columns, and the line of keys."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import TypeVar

import anyio
import anyio.to_thread
from textual.binding import Binding
from textual.content import Content
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from meshnode import owner_results
from meshnode.cli.watch.lines import QUIET, Cells, Listed, plain
from meshnode.core import limits
from meshnode.owner_api import OwnerClient
from meshnode.thin.home import Home

T = TypeVar("T")

_PATIENCE = 3 * limits.WATCH_PULSE  # a frozen node is noticed after this long; a send takes less
_GAP = Content("  ")
_INDENT = Content("      ")


async def ask(home: Home, call: Callable[[OwnerClient], T]) -> T:
    """Make a call in a thread, so that the screen stays live. It never starts the node, which would undo a `down`."""
    client = OwnerClient(home, patience=_PATIENCE, starts_node=False)
    return await anyio.to_thread.run_sync(call, client, abandon_on_cancel=True)


@dataclass(frozen=True)
class Choice:
    """What is under the cursor, for the keys to act on: a message, a stuck item, or an address to write to."""

    message: Listed | None = None
    stuck: owner_results.Stuck | None = None
    address: str = ""


@dataclass(frozen=True)
class Row:
    """One row of a list. Its `key` identifies it from one snapshot to the next."""

    key: str
    choice: Choice
    cells: Cells
    note: Content = field(default_factory=Content)  # shown under the cells


class Rows(OptionList):
    """A list in columns, whose rows can be replaced while the cursor stays with the row that it was on."""

    BINDINGS = [
        Binding("enter", "app.journey", "journey", key_display="enter"),
        Binding("j", "cursor_down", show=False),
        Binding("k", "cursor_up", show=False),
    ]
    DEFAULT_CSS = """
    Rows, Rows:focus {
        height: 1fr;
        padding: 0 1;
        background: ansi_default;
        background-tint: transparent;
        & > .option-list--option-highlighted, & > .option-list--option-hover {
            color: ansi_default;
            background: ansi_default;
            text-style: none;
        }
        & > .option-list--option-disabled { color: ansi_default; }
    }
    Rows { border: round ansi_bright_black; border-title-color: ansi_default; border-title-style: bold; }
    Rows:focus { border: round ansi_blue; }
    """

    def __init__(self, title: str, *, if_empty: str, id: str) -> None:
        super().__init__(id=id)
        self.border_title = title
        self.if_empty = if_empty
        self._rows: list[Row] = []

    @property
    def chosen(self) -> Choice:
        return self._rows[self.highlighted].choice if self._rows and self.highlighted is not None else Choice()

    @property
    def whole_width(self) -> int:
        """The width at which no cell is cut."""
        widths = _widest(self._rows)
        return sum(widths) + len(_GAP) * (len(widths) - 1) + self.gutter.width

    def show(self, rows: list[Row]) -> None:
        """Replace the rows. A cursor on the first row stays at the top, so that the newest row is in sight."""
        place = self.highlighted or 0
        if place and self._rows:
            key = self._rows[place].key
            place = next((index for index, row in enumerate(rows) if row.key == key), min(place, len(rows) - 1))
        self._rows = rows
        self._draw(max(place, 0))

    def on_resize(self) -> None:
        self._draw(self.highlighted or 0)

    on_focus = on_blur = on_option_list_option_highlighted = on_resize

    def _draw(self, place: int) -> None:
        if not (width := self.scrollable_content_region.width):
            return  # it is out of sight
        columns = _column_widths(self._rows, width)
        prompts = [
            _prompt(row, columns, width, under_cursor=self.has_focus and index == place)
            for index, row in enumerate(self._rows)
        ] or [plain(self.if_empty, QUIET)]
        shown = [option.prompt for option in self.options]
        if len(shown) != len(prompts):
            top = self.scroll_y
            self.set_options(Option(prompt) for prompt in prompts)
            self.scroll_y = top
        else:
            for index, (old, new) in enumerate(zip(shown, prompts, strict=True)):
                if not (isinstance(old, Content) and old.is_same(new)):
                    self.replace_option_prompt_at_index(index, new)
        self.highlighted = place


def _widest(rows: list[Row]) -> list[int]:
    columns = zip_longest(*(row.cells for row in rows), fillvalue=Content())
    return [max(cell.cell_length for cell in column) for column in columns]


def _column_widths(rows: list[Row], room: int) -> list[int]:
    """Make each column as wide as its widest cell. If they don't fit, shrink them, and give the last a quarter."""
    if widths := _widest(rows):
        widths[-1] = min(widths[-1], room // 4)
        gaps = len(_GAP) * (len(widths) - 1)
        while sum(widths) + gaps > room and max(widths[:-1]) > 1:
            widths[widths.index(max(widths[:-1]))] -= 1
        widths[-1] = max(0, room - gaps - sum(widths[:-1]))
    return widths


def _prompt(row: Row, columns: list[int], width: int, *, under_cursor: bool) -> Content:
    cells = (cell.truncate(each, ellipsis=True, pad=True) for cell, each in zip(row.cells, columns, strict=False))
    line = _GAP.join(cells).truncate(width, pad=True)
    line = Content.styled(line.plain, "reverse") if under_cursor else line
    note = [_INDENT + each for each in row.note.wrap(max(1, width - len(_INDENT)))] if row.note else []
    return Content("\n").join([line, *note])


class Keys(Static):
    """The bottom line, with the keys that apply just now. textual's own footer would flicker at every update."""

    DEFAULT_CSS = "Keys { dock: bottom; height: 1; padding: 0 1; text-wrap: nowrap; }"

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self._renew())
        self._renew()

    def _renew(self) -> None:
        offered = {each.binding.action: each.binding for each in self.screen.active_bindings.values()}
        keys = (
            Content.assemble((self.app.get_key_display(binding), "bold ansi_blue"), f" {binding.description}")
            for binding in sorted(offered.values(), key=lambda binding: binding.action == "quit")
            if binding.show
        )
        self.update(Content("  ").join(keys), layout=False)
