import pytest

from acpq_worker.sandbox.bubblewrap import BubblewrapError, installed_bubblewrap
from tests.worker.sandbox.desktop import Desktop


@pytest.fixture
def bubblewrap(user, monkeypatch):
    monkeypatch.setenv("ACPQ_BWRAP", user.env["ACPQ_BWRAP"])
    try:
        return installed_bubblewrap()
    except BubblewrapError as error:
        pytest.skip(str(error))


@pytest.fixture
async def desktop(user, bubblewrap):
    async with user.client() as client:
        yield Desktop(user, client)
