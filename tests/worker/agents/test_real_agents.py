"""Real agents on the scripted model, in a network namespace with nothing but loopback.

All six: `ACPQ_TEST_AGENTS=all pytest tests/worker/agents/test_real_agents.py`.
"""

import json
from contextlib import suppress
from pathlib import Path

import anyio
import psutil
import pytest

from tests.rig import real_agents
from tests.rig.cluster import local_cluster
from tests.rig.mock_model import MockModel
from tests.rig.model_script import mock_script
from tests.rig.namespace import rerun_isolated
from tests.rig.user import User
from tests.rig.waiting import processes_of
from tests.worker.agents.talk import events_of, until

AGENTS = [
    name if name in ("opencode", "codex") else pytest.param(name, marks=pytest.mark.opt_in)
    for name in real_agents.AGENTS
]
CODES = {401: "auth_required", 429: "quota", 500: "agent_error"}
# OpenCode would otherwise retry for over a minute.
AT_ONCE = {"retry-after-ms": "1", "retry-after": "0"}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", AGENTS)
def test_a_real_agent(request, name, tmp_path, nats_server):
    if rerun_isolated(request, name):
        return
    with MockModel() as model, local_cluster(tmp_path, nats_server, ACPQ_KILL_GRACE="5s") as env:
        launch = real_agents.AGENTS[name](model.url, tmp_path / "agent-home")
        user = User(env | launch.env, tmp_path)
        user.home.mkdir(mode=0o700, exist_ok=True)
        prices = {model: {"input": 3, "output": 15} for model in ("mock-model", "m")}
        (user.home / "config.json").write_text(
            json.dumps({"agents": {name: {"argv": launch.argv}}, "prices": prices})
        )
        does_a_tool_turn(user, name)
        has_its_cost_counted(user, name)
        options = {"agent": name, "cwd": user.cwd, "env": user.env, "permissions": "approve-all"}
        anyio.run(fails_and_is_cancelled, user, options | {"on_context_lost": "fail"})
        user("down")
        user("up")
        anyio.run(remembers, user, options | {"on_context_lost": "fail"})
        is_refused(user, name)


def does_a_tool_turn(user, name):
    write = {"write": str(user.cwd / "made.txt"), "content": "by a real agent\n"}
    steps = mock_script(write, {"shell": "expr 6 '*' 7", "escalate": True}, {"say": "All done."})
    shown = user(name, "--approve-all", "exec", steps).stdout
    assert (user.cwd / "made.txt").read_text() == "by a real agent\n"
    assert "made.txt" in shown
    assert "expr 6 '*' 7 (completed)\n  42\n" in shown
    assert shown.endswith("\n\nAll done.\n")


def has_its_cost_counted(user, name):
    """Of the tool turn, which made three requests of 1,000 tokens in and 50 out."""
    (run,) = user("runs", "list", "--format", "json").json
    cost, estimate = run["usage"].get("cost"), run["usage"].get("estimatedCost")
    if name == "fast-agent":
        assert (cost, run["usage"]["turnsWithoutCost"]) == (None, 1)
    elif name == "claude":  # It makes requests on the side too.
        assert (cost >= 0.015, estimate) == (True, None)
    else:
        expected = 3 * (0.000425 if name == "gemini" else 0.00375)
        assert cost == pytest.approx(expected)
        assert estimate == (None if name == "opencode" else cost)


async def fails_and_is_cancelled(user, options):
    async with user.client() as client:
        for status, code in CODES.items():
            failing = {"status": status, "headers": AT_ONCE}
            # After a tool call the turn is not empty, so that cannot give the failure away.
            steps = [failing] if status == 500 else [{"shell": "true"}, failing]
            run = await (await client.exec(mock_script(*steps), **options)).result()
            assert (run.exit_code, run.failure and run.failure.code) == (1, code), run

        first = await client.session(
            "The word is plum. " + mock_script({"say": "Noted."}), **options
        )
        assert (await first.result()).text == "Noted."
        # Claude refuses a bare sleep.
        sleep = mock_script(
            {"shell": "sh -c 'sleep 271; true'", "escalate": True}, {"say": "Slept."}
        )
        running = await client.session(sleep, **options)
        await until(lambda: is_sleeping(user), "the command")
        await running.cancel()
        assert (await running.result()).status == "cancelled"
        await until(lambda: not is_sleeping(user), "the end of the command")


async def remembers(user, options):
    async with user.client() as client:
        # Codex does not give up the lock on a session that it has closed.
        for fresh in (False, True) if options["agent"] == "codex" else (False,):
            handle = await client.session(mock_script({"recall": "plum"}), fresh=fresh, **options)
            run = await handle.result()
            assert (run.error, run.text) == (None, "remembered")
            assert "context_rebuilt" not in [n["code"] for n in await events_of(handle, "notice")]


def is_refused(user, name):
    # As installed, Codex and Claude start in a mode that does not ask.
    user.env.pop("INITIAL_AGENT_MODE", None)
    Path(user.env["HOME"], ".claude/settings.json").unlink(missing_ok=True)
    write = mock_script({"write": str(user.cwd / "refused.txt")}, {"say": "Very well."})
    user(name, "--deny-all", "exec", write, code=5)
    assert not (user.cwd / "refused.txt").exists()


def is_sleeping(user):
    for process in processes_of(user.home):
        with suppress(psutil.Error):
            if process.cmdline() == ["sleep", "271"]:
                return True
    return False
