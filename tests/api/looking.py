"""Ways to look at a client's mail and results."""

import types
import typing

from tests.support.waiting import eventually


def address(client):
    return client.describe()["address"]


def texts(page):
    return [message["text"] for message in page["messages"]]


def await_listening(client):
    """Wait until a reader waits at that client's mailbox."""
    eventually(lambda: client.describe()["state"] == "listening")


def await_state(sender, sent, state):
    eventually(lambda: sender.sent(sent["id"])["state"] == state)


def fits(value, kind):
    """Return whether a value is of that type. A TypedDict must have all its required fields, and no others."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind):
        fields = typing.get_type_hints(kind)
        has_fields = isinstance(value, dict) and kind.__required_keys__ <= value.keys() <= fields.keys()
        return has_fields and all(fits(each, fields[name]) for name, each in value.items())
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    if origin is dict:
        return isinstance(value, dict) and all(fits(each, arguments[1]) for each in value.values())
    return type(value) is kind or (kind is float and type(value) is int)
