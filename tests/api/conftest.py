"""Two real nodes for all of these tests, which keep apart by using fresh agent names."""

import os
from functools import partial

import pytest

import meshnode
from tests.support.machines import form_mesh, machines_in
from tests.support.shared_mesh import fresh_name
from tests.support.waiting import eventually


@pytest.fixture(scope="session")
def api_mesh(tmp_path_factory):
    with machines_in(tmp_path_factory.mktemp("api")) as make:
        desk, laptop = form_mesh(make("desk"), make("laptop"))
        yield desk, laptop


@pytest.fixture
def pair(api_mesh, monkeypatch):
    """The two machines. This process gets desk's clean environment, which a node that it starts inherits."""
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in api_mesh[0].env.items():
        monkeypatch.setenv(name, value)
    for machine in api_mesh:  # an earlier test may have restarted one
        eventually(partial(_sees_all, meshnode.Client(home=machine.home.path)))
    return api_mesh


def _sees_all(client):
    return all(machine["online"] for machine in client.peers()["machines"])


@pytest.fixture
def agent(pair):
    """Makes a client with a fresh mailbox on a machine."""

    def make(machine):
        client = meshnode.Client(fresh_name(), home=machine.home.path)
        client.describe()
        return client

    return make


@pytest.fixture
def ci(agent, desk):
    return agent(desk)


@pytest.fixture
def api(agent, laptop):
    return agent(laptop)
