"""A retry is the same run, but for what its flags change."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpq.client.runs.retry_options import with_renewed_credentials
from tests.rig.user import script

pytestmark = pytest.mark.anyio

SERVER = {"name": "tickets", "command": "/bin/true"}
FAILS = {"error": -32603}


def facts(*names):
    return [step for name in names for step in (name, "\n")]


async def failed_run(user, *steps, **options):
    async with user.client() as client:
        handle = await client.exec(script(*steps, FAILS), **user.options() | options)
        assert not (await handle.wait()).ok
        return handle.run_id


def retry(user, run, *flags, env=None):
    ran = user("runs", "retry", run, *flags, env=env, code=1)
    (newest,) = user("runs", "list", "--cwd", user.cwd, "--limit", 1, "--format", "json").json
    return newest["runId"], user.agent_events("turn_end")[-1]["reply"].splitlines(), ran.stderr


async def test_a_retry_keeps_the_mcp_servers_and_the_environment_but_for_a_renewed_key(user):
    steps = facts({"show": "setup"}, {"env": "TARGET"}, {"env": "MODEL_API_KEY"})
    env = user.env | {"TARGET": "staging", "MODEL_API_KEY": "expired-key"}
    run = await failed_run(user, *steps, mcp_servers=[SERVER], env=env)
    later = {"TARGET": "production", "MODEL_API_KEY": "renewed-key"}

    run, (setup, *variables), said = retry(user, run, env=later)
    assert [server["name"] for server in json.loads(setup)["mcpServers"]] == ["tickets"]
    assert variables == ["staging", "renewed-key"]
    assert "takes the current value of MODEL_API_KEY" in said
    assert "which differs in TARGET" in said
    assert "renewed-key" not in said

    _, (setup, *variables), said = retry(user, run, "--current-env", env=later)
    assert [server["name"] for server in json.loads(setup)["mcpServers"]] == ["tickets"]
    assert variables == ["production", "renewed-key"]
    assert "the retry" not in said


async def test_another_agent_is_not_given_the_earlier_agents_model(user):
    run = await failed_run(user, {"show": "model"}, model="large")
    _, reply, said = retry(user, run, "--agent", user.agent("--models", "own"))
    assert reply == ["own"]
    assert "leaves out the model large" in said


async def test_a_flag_replaces_only_what_it_names(user):
    agent = user.agent("--option", "a=1,2", "--option", "b=1,2")
    steps = facts({"show": "options"}, {"show": "setup"})
    choices = {"model": "large", "config_options": {"a": "2"}, "system_prompt": "Be brief"}
    run = await failed_run(user, *steps, agent=agent, **choices)
    flags = ("--agent", agent, "--config-option", "b=2", "--append-system-prompt", "Be kind")
    _, (options, setup), _ = retry(user, run, *flags)
    assert json.loads(options) == {"model": "large", "a": "2", "b": "2"}
    assert json.loads(setup)["_meta"]["systemPrompt"] == {"append": "Be kind"}


environments = st.dictionaries(
    st.sampled_from(["PATH", "A_API_KEY", "A_BASE_URL", "B_TOKEN", "B_HOST"]), st.sampled_from("xy")
)


@given(environments, environments)
def test_a_renewed_key_never_meets_the_earlier_address(earlier, current):
    merged = with_renewed_credentials(earlier, current)
    assert merged.get("PATH") == earlier.get("PATH")
    for key, address in (("A_API_KEY", "A_BASE_URL"), ("B_TOKEN", "B_HOST")):
        source = current if current.get(key) not in (None, earlier.get(key)) else earlier
        assert (merged.get(key), merged.get(address)) == (source.get(key), source.get(address))
