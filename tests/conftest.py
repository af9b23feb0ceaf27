import os

import pytest
from hypothesis import settings

from tests.rig.brokers import chosen_binary
from tests.rig.cluster import Cluster, local_cluster
from tests.rig.user import User

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
if examples := os.environ.get("ACPQ_TEST_EXAMPLES"):
    settings.register_profile("long", max_examples=int(examples), derandomize=False)
    settings.load_profile("long")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def nats_server():
    return chosen_binary()


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory, nats_server):
    with local_cluster(tmp_path_factory.mktemp("shared"), nats_server) as env:
        User(env, tmp_path_factory.mktemp("up"))("up")
        yield env


@pytest.fixture
def user(shared_cluster, tmp_path):
    """A user in a directory of their own, on a local cluster that other tests use too."""
    user = User(shared_cluster, tmp_path)
    yield user
    user.end_commands()


@pytest.fixture
def sole_user(tmp_path, nats_server):
    """A user with a home of their own, whose local cluster is not started yet."""
    with local_cluster(tmp_path, nats_server) as env:
        user = User(env, tmp_path)
        yield user
        user.end_commands()


@pytest.fixture
def cluster(tmp_path, nats_server):
    """A broker with no roles yet."""
    cluster = Cluster(tmp_path, nats_server)
    yield cluster
    cluster.close()
