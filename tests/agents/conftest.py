import pytest

from tests.agents.talk import Talk
from tests.rig import tools
from tests.rig.schema import check_log, conversations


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
