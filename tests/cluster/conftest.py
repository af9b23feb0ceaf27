import pytest

from tests.rig.secured import SecuredCluster


@pytest.fixture(scope="session")
def secured(tmp_path_factory, nats_server):
    """One secured broker, a coordinator and a worker, each with its own role's file."""
    with SecuredCluster(tmp_path_factory.mktemp("secured"), nats_server, ACPQ_LEASE="10s") as made:
        for role in (made.worker(), made.coordinator()):
            role.ready()
        yield made
