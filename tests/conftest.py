import faulthandler
import gc
import os
import sys
import threading

import pytest
from hypothesis import settings

from tests.acpq.flows.author import Author
from tests.rig import tools
from tests.rig.brokers import chosen_binary
from tests.rig.cluster import Cluster, local_cluster
from tests.rig.gitea import running_gitea
from tests.rig.schema import check_log, conversations
from tests.rig.secured import SecuredCluster
from tests.rig.user import User
from tests.worker.agents.talk import Talk
from tests.worker.worktrees.repos import make_repository

TEARDOWN_SECONDS = 120

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
if examples := os.environ.get("ACPQ_TEST_EXAMPLES"):
    settings.register_profile("long", max_examples=int(examples), derandomize=False)
    settings.load_profile("long")


def pytest_configure(config):
    config.addinivalue_line("markers", "opt_in: runs only with ACPQ_TEST_AGENTS=all")


def pytest_collection_modifyitems(config, items):
    # Four of the real agents are large downloads, and long runs on the others cost CI minutes.
    if os.environ.get("ACPQ_TEST_AGENTS") != "all":
        left_out = [item for item in items if item.get_closest_marker("opt_in")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if not item.get_closest_marker("opt_in")]
    # Slow files go first, so that no core is idle while the last one runs.
    slowness = {}
    for item in items:
        slowness[item.path] = max(slowness.get(item.path, ()), expected_slowness(item))
    items.sort(key=lambda item: slowness[item.path], reverse=True)


def expected_slowness(item):
    timeout = item.get_closest_marker("timeout")
    has_own_cluster = "nats_server" in item.fixturenames and "user" not in item.fixturenames
    return timeout.args[0] if timeout else 0, has_own_cluster, "user" in item.fixturenames


def pytest_collection_finish():
    # Otherwise each full garbage collection walks every module and every collected test.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown():
    """pytest-timeout stops watching a test that has failed, whose teardown may then hang."""

    def give_up():
        faulthandler.dump_traceback(sys.__stderr__)
        os._exit(1)

    timer = threading.Timer(TEARDOWN_SECONDS, give_up)
    timer.start()
    try:
        return (yield)
    finally:
        timer.cancel()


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


@pytest.fixture(scope="session")
def secured(tmp_path_factory, nats_server):
    """One secured broker, a coordinator and a worker, each with its own role's file."""
    with SecuredCluster(tmp_path_factory.mktemp("secured"), nats_server, ACPQ_LEASE="10s") as made:
        for role in (made.worker(), made.coordinator()):
            role.ready()
        yield made


@pytest.fixture(scope="session")
def gitea(tmp_path_factory):
    """One server for the whole run. Under xdist, the processes' directories share a parent."""
    try:
        tools.install("gitea")
    except tools.ToolMissing as missing:
        pytest.skip(str(missing))
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with running_gitea(shared / "gitea") as server:
        yield server


@pytest.fixture
def gitea_repo(gitea):
    return gitea.repository()


@pytest.fixture
def repo(user):
    return make_repository(user.cwd)


@pytest.fixture
async def client(user):
    async with user.client() as client:
        yield client


@pytest.fixture
async def author(user):
    async with user.client() as client:
        yield Author(user, client)


@pytest.fixture(scope="session")
def schema():
    try:
        tools.acp_schema()
    except tools.ToolMissing as missing:
        pytest.skip(str(missing))


@pytest.fixture
async def talk(user, schema):
    """Whatever a test makes acpq send must pass the official schema."""
    async with user.client() as client:
        yield Talk(user, client)
    if conversations(user.agent_log):
        check_log(user.agent_log)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all of a test's examples, each of which writes its files anew. It is home too."""
    folder = tmp_path_factory.mktemp("é and space")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HOME", "ACPQ_HOME", "XDG_CONFIG_HOME"):
            patch.setenv(name, str(folder))
        yield folder
