"""Files sent from a terminal: the question before they leave."""

import os
import stat
from collections.abc import Sequence

from meshnode.cli.terminal import Terminal
from meshnode.core.texts import check_files
from meshnode.core.wording import size_in_words
from meshnode.thin.errors import Refused


def confirmed(terminal: Terminal, typed: Sequence[str], recipient: str) -> list[str]:
    """Their paths, as the node takes them."""
    paths = [os.path.abspath(os.path.expanduser(each)) for each in typed]
    sizes = list(map(_size, paths))
    check_files(len(paths), sum(sizes))
    # A link is shown with where it leads, since that is what would leave.
    listed = ", ".join(f"{os.path.realpath(p)} ({size_in_words(n)})" for p, n in zip(paths, sizes, strict=True))
    if not terminal.agrees(f"Send {listed} to {recipient}?", default=False):
        cure = "" if terminal.has_keyboard else " There is no terminal to ask at, so a file needs --yes."
        raise Refused("not_confirmed", f"Nothing was sent.{cure}")
    return [os.fsencode(path).hex() for path in paths]


def _size(path: str) -> int:
    try:
        found = os.stat(path)
    except OSError as error:
        raise Refused("bad_file", f"{path} can't be read: {error.strerror}. Nothing was sent.") from error
    # The node opens it, and to the node these names would mean its own.
    if not stat.S_ISREG(found.st_mode) or path.startswith(("/dev/std", "/dev/fd/", "/proc/self/")):
        raise Refused("bad_file", f"{path} is not an ordinary file. Save it as one, or pack a folder with tar.")
    return found.st_size
