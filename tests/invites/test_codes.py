import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from invites.codes import BadCode, Code, parse
from meshnode.core.sharing import link_of, parse_link
from meshnode.errors import Refused

CODE = Code(bytes(range(32)), bytes(range(16)), (("192.168.1.5", 7411), ("fd00::1", 7412), ("desk.example", 1)))


@pytest.mark.parametrize(
    "paste",
    [
        "{}",
        "  {}\r\n",
        "`{}`",
        "\u201c{}\u201d.",
        "meshnode join {} and tell me in 10 minutes",
        "it starts with mesh1, here: {}",
    ],
)
def test_a_code_is_found_in_what_was_pasted(paste):
    assert parse(paste.format(CODE)) == CODE


def test_a_code_that_was_wrapped_quoted_and_capitalised():
    assert parse("\n".join(f"> {line}\u200b" for line in textwrap.wrap(str(CODE).capitalize(), 30))) == CODE


def test_every_cut_and_every_mistyped_letter_is_noticed():
    text = str(CODE)
    for place in range(len("mesh1"), len(text) - 1):
        for damaged in (text[:place], text[:place] + ("a" if text[place] != "a" else "b") + text[place + 1 :]):
            with pytest.raises(BadCode, match="cut short or mistyped"):
                parse(damaged)


def test_a_link_is_not_taken_for_an_invite_nor_an_invite_for_a_link():
    with pytest.raises(BadCode, match="meshnode add"):
        parse(f"meshnode add {link_of(CODE)}")
    with pytest.raises(Refused, match="meshnode join"):
        parse_link(str(CODE))


@given(st.text())
def test_anything_else_is_a_bad_code(text):
    with pytest.raises(BadCode):
        parse("mesh1" + text)
