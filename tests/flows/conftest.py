import pytest

from tests.flows.author import Author


@pytest.fixture
async def author(user):
    async with user.client() as client:
        yield Author(user, client)
