import pytest

from tests.cli.dashboard.site import dashboard, open_browser
from tests.rig.cluster import local_cluster
from tests.rig.tools import ToolMissing
from tests.rig.user import User


@pytest.fixture(scope="module")
def site(tmp_path_factory, nats_server):
    """On a cluster of its own, since the page shows all that is there."""
    directory = tmp_path_factory.mktemp("dashboard")
    with local_cluster(directory, nats_server) as env, dashboard(User(env, directory)) as site:
        yield site


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session, since its event loop keeps async tests from running."""
    try:
        with open_browser() as browser:
            yield browser
    except ToolMissing as missing:
        pytest.skip(str(missing))
