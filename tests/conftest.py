import signal
from collections import defaultdict
from contextlib import closing

import pytest

from tests.sim.simulation import collect_seldom
from tests.support.caps import caps  # noqa: F401 (a fixture)
from tests.support.hosts import Site
from tests.support.machines import form_mesh, machines_in
from tests.support.seeding import seed_property_tests
from tests.support.shared_mesh import desk, laptop, pair, session  # noqa: F401 (fixtures)
from tests.support.startup import warm_nodes, warm_server  # noqa: F401 (fixtures)

seed_property_tests()

_FIXTURES_WITH_NODES = {"machine", "shared_machine", "sandbox", "bare"}
_SLOWEST_FIRST = ("install", "slow", "clients", "tailnet", "hosts", "nodes")  # Tailscale is still being built at first


def pytest_configure():
    """A background job inherits Ctrl-C as ignored, and would hand that on to the commands under test."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    """Marks the tests that start nodes, and puts the slow files first, so that none is left to run alone."""
    ranks = defaultdict(lambda: len(_SLOWEST_FIRST))
    for item in items:
        if _FIXTURES_WITH_NODES.intersection(item.fixturenames):
            item.add_marker("nodes")
        for rank, marker in enumerate(_SLOWEST_FIRST):
            if item.get_closest_marker(marker):
                ranks[item.path] = min(ranks[item.path], rank)
    items.sort(key=lambda item: ranks[item.path])


def pytest_collection_finish():
    collect_seldom()


@pytest.fixture
def machine(tmp_path):
    """Makes machines for one test."""
    with machines_in(tmp_path) as make:
        yield make


@pytest.fixture(scope="module")
def shared_machine(tmp_path_factory):
    """Makes machines for a whole module, since nodes are slow to start."""
    with machines_in(tmp_path_factory.mktemp("shared")) as make:
        yield make


@pytest.fixture
def alone(machine):
    alone = machine("alone")
    alone.run("init")
    return alone


@pytest.fixture
def mesh(machine):
    return lambda *names: form_mesh(*map(machine, names))


@pytest.fixture
def site(machine):
    with closing(Site(machine)) as site:
        yield site


@pytest.fixture
def lan(site):
    return site.lan()
