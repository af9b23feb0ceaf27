import pytest

from tests.rig.secured import SecuredCluster
from tests.rig.user import User
from tests.system.places.fleet import Fleet


@pytest.fixture(scope="module")
def secured(tmp_path_factory, nats_server):
    with SecuredCluster(tmp_path_factory.mktemp("fleet"), nats_server, ACPQ_LEASE="6s") as made:
        made.coordinator().ready()
        yield made


@pytest.fixture
def fleet(secured, tmp_path):
    """A secured cluster with no workers yet."""
    fleet = Fleet(secured, User(secured.user.env, tmp_path), tmp_path)
    yield fleet
    fleet.close()
