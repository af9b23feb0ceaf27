import pytest

from tests.worktrees.repos import make_repository


@pytest.fixture
def repo(user):
    return make_repository(user.cwd)


@pytest.fixture
async def client(user):
    async with user.client() as client:
        yield client
