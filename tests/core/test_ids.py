from types import SimpleNamespace

import pytest

from meshnode.core.addresses import meant_by

ONE, OTHER = (SimpleNamespace(id=bytes.fromhex(start.ljust(24, "0"))) for start in ("3fa9c2", "3fb1"))


@pytest.mark.parametrize(
    "typed", ["3fa9c2", " 3FA9C2\n", "`3fa9c2`.", "id 3fa9c2,", "(id: 3fa9)", "\u201c3fa9\u200bc2\u201d", ONE.id.hex()]
)
def test_an_id_is_found_however_it_was_copied(typed):
    assert meant_by(typed, [ONE, OTHER]) == [ONE]


@pytest.mark.parametrize("typed", ["", " ,", "id", "the last one", "3fa9c2 3fb1", ONE.id.hex() + "0"])
def test_what_is_no_id_means_nothing(typed):
    assert meant_by(typed, [ONE, OTHER]) == []


def test_too_few_digits_mean_several():
    assert meant_by("3f", [ONE, OTHER]) == [ONE, OTHER]
