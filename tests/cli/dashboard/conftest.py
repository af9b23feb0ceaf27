import pytest

from tests.cli.dashboard.site import dashboard
from tests.rig.cluster import local_cluster
from tests.rig.user import User


@pytest.fixture(scope="module")
def site(tmp_path_factory, nats_server):
    """On a cluster of its own, since the page shows all that is there."""
    directory = tmp_path_factory.mktemp("dashboard")
    with local_cluster(directory, nats_server) as env, dashboard(User(env, directory)) as site:
        yield site
