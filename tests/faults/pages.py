"""Works out which rows an injury to an SQLite file has touched, from the file's format and without SQLite's help."""

PAGE = 4096
_LEAF = 13  # the first byte of a page that holds a table's rows


def touched_rows(sound, injured, root):
    """Return the rowids, in the table with that root page, that depend on a byte which differs or is cut off."""
    return {rowid for rowid, spans in _rows(sound, root, []) if any(sound[span] != injured[span] for span in spans)}


def _rows(file, page, above):
    """Yield each row's id and the bytes that it needs: its own, and those that lead to it."""
    start = (page - 1) * PAGE
    is_leaf, count = file[start] == _LEAF, _number(file, start + 3, 2)
    pointers = start + (8 if is_leaf else 12)
    cells = [start + _number(file, pointers + 2 * index, 2) for index in range(count)]
    if not is_leaf:
        for child in [*cells, start + 8]:
            yield from _rows(file, _number(file, child, 4), [*above, slice(start, start + PAGE)])
        return
    # SQLite searches a page by its cells' sizes and ids, so damage to one of those can hide any row of the page.
    shared, own = [*above, slice(start, pointers + 2 * count)], {}
    for cell in cells:
        size, at = _varint(file, cell)
        rowid, at = _varint(file, at)
        assert size <= PAGE - 35, "a row that overflows its page would need those pages too"
        shared.append(slice(cell, at))
        own[rowid] = slice(at, at + size)
    for rowid, span in own.items():
        yield rowid, [*shared, span]


def _number(file, at, length):
    return int.from_bytes(file[at : at + length])


def _varint(file, at):
    value = 0
    while True:
        value, at = value << 7 | file[at] & 0x7F, at + 1
        if file[at - 1] < 0x80:
            return value, at
