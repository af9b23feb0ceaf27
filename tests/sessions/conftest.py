import pytest


@pytest.fixture
async def client(user):
    async with user.client() as client:
        yield client
