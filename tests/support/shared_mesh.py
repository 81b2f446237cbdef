"""Two machines for a whole module. Its tests keep apart by using fresh agent names."""

import itertools

import pytest

from tests.support.machines import form_mesh
from tests.support.pipes import PipeClient

_numbers = itertools.count(100)


def fresh_name():
    return f"agent{next(_numbers)}"


def presence(machine, address):
    return next((each["state"] for each in machine.peers()["agents"] if each["address"] == address), None)


def state_of(machine, message_id):
    return machine.sent(message_id)["state"]


@pytest.fixture(scope="module")
def pair(shared_machine):
    return form_mesh(shared_machine("desk"), shared_machine("laptop"))


@pytest.fixture
def desk(pair):
    return pair[0]


@pytest.fixture
def laptop(pair):
    return pair[1]


@pytest.fixture
def session():
    """Opens an MCP session whose mailbox exists, and ends it afterwards."""
    opened = []

    def open_session(machine, agent=None):
        opened.append(PipeClient(machine, agent or fresh_name()).initialize())
        opened[-1].call("peers")
        return opened[-1]

    yield open_session
    for client in opened:
        client.process.kill()
