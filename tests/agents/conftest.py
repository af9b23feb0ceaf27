import os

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


def pytest_collection_modifyitems(config, items):
    """Four of the real agents are large downloads, and run only with ACPQ_TEST_AGENTS=all."""
    if os.environ.get("ACPQ_TEST_AGENTS") != "all":
        left_out = [item for item in items if item.get_closest_marker("opt_in")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if not item.get_closest_marker("opt_in")]


def pytest_configure(config):
    config.addinivalue_line("markers", "opt_in: runs only with ACPQ_TEST_AGENTS=all")
