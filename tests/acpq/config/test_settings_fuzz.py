"""Settings, policies, MCP servers and loops files."""

import json
from contextlib import suppress

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from acpq.client.loops.options import schedule_of
from acpq.config.home import Home
from acpq.config.settings import load_settings
from acpq.errors import UsageError
from acpq.wire.options import PermissionOptions, Policy
from acpq_cli.flags.common import OutputFlags, RunFlags
from acpq_cli.flags.loops_file import read_loops_file
from acpq_cli.render.secrets import masked_agent, masked_server
from acpq_worker.agents.permissions import ToolRequest
from acpq_worker.agents.policy.rulings import rule_on
from tests.rig.fuzz_inputs import damaged_json, damaged_toml

SERVERS = [
    {"name": "a", "command": "a", "args": ["-b"], "env": [{"name": "A", "value": "b"}]},
    {"name": "b", "type": "http", "url": "http://example.invalid/a"},
]
SETTINGS = {
    "defaultAgent": "mine",
    "defaultPermissions": "approve-all",
    "ttl": "5m",
    "timeout": 60,
    "queueMaxDepth": 3,
    "agents": {"mine": {"command": "a -b", "drain": "1s"}, "yours": {"argv": ["a"]}},
    "auth": {"a": "b"},
    "mcpServers": SERVERS,
}
POLICY = {"autoDeny": ["execute"], "autoApprove": ["read"], "defaultAction": "deny"}
LOOPS = """
[loops.a]
cron = "@daily"
tz = "UTC"
file = "loops.toml"
cwd = "."
policy = '{"autoDeny": ["execute"]}'
config-option = ["a=b"]
max = 3
[loops.b]
at = 2031-03-01T09:30:00
flow = "flow.py"
input-json = "{}"
agent-name = "demo"
"""


@given(own=st.just(SETTINGS) | damaged_json(SETTINGS), project=damaged_json(SETTINGS))
def test_settings_that_load_can_be_shown_and_give_an_untrusted_project_no_agent(
    folder, own, project
):
    (folder / "config.json").write_text(json.dumps(own))
    (folder / ".acpqrc.json").write_text(json.dumps(project))
    with suppress(UsageError):
        settings, origins, *_ = load_settings(Home(folder), folder)
        shown = [
            *map(masked_agent, settings.agents.values()),
            *map(masked_server, settings.mcp_servers),
        ]
        msgspec.json.encode([settings, shown])
        assert all(origins[f"agents.{name}"].name == "config.json" for name in settings.agents)


@given(damaged_json(POLICY))
def test_a_policy_that_is_taken_gives_a_ruling(policy):
    with suppress(UsageError):
        given = RunFlags(policy=json.dumps(policy)).options(OutputFlags())["policy"]
        permissions = PermissionOptions("deny-all", msgspec.convert(given, Policy))
        assert (
            rule_on(ToolRequest("Bash", "execute"), permissions).action != "approve"
            or "*" in policy["autoApprove"]
        )


@given(content=damaged_json({"mcpServers": SERVERS}))
def test_mcp_servers_that_are_taken_can_be_started(folder, content):
    (path := folder / "mcp.json").write_text(json.dumps(content))
    with suppress(UsageError):
        for server in RunFlags(mcp_config=path).options(OutputFlags())["mcp_servers"]:
            assert server.get("command") or server["url"]


@given(text=damaged_toml(LOOPS))
def test_each_loop_in_a_file_has_a_schedule_or_is_refused(folder, text):
    (path := folder / "loops.toml").write_text(text)
    with suppress(UsageError):
        for _, options in read_loops_file(path).values():
            schedule = schedule_of(options)
            assert schedule.cron or schedule.at is not None
