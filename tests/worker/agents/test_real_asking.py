"""Permission modes hold on real agents whose own settings allow everything. The files tell.

All five: `ACPQ_TEST_AGENTS=all pytest tests/worker/agents/test_real_asking.py`.
"""

import json
import shlex

import anyio
import pytest

from tests.rig import real_agents
from tests.rig.cluster import local_cluster
from tests.rig.mock_model import MockModel
from tests.rig.model_script import mock_script
from tests.rig.namespace import rerun_isolated
from tests.rig.user import User
from tests.worker.agents.own_settings import PERMISSIVE
from tests.worker.agents.talk import events_of

AGENTS = [
    name if name == "codex" else pytest.param(name, marks=pytest.mark.opt_in) for name in PERMISSIVE
]
EDITS = {"edit", "edit outside", "sub-agent"}
COMMANDS = {"command", "bare redirect", "redirect after cd", "command outside"}
EVERYTHING = EDITS | COMMANDS | {"fetch"}
# The run's options, and the attempts that must succeed. The turns share one saved session, so the
# second row restores a session that was opened not to ask.
TABLE = [
    ({"permissions": "approve-all"}, EVERYTHING),
    ({"permissions": "approve-reads"}, set()),
    (
        {
            "permissions": "approve-all",
            "policy": {"autoApprove": ["execute"], "defaultAction": "deny"},
        },
        COMMANDS,
    ),
    ({"permissions": "deny-all", "policy": {"autoApprove": ["edit"]}}, EDITS),
    ({"permissions": "deny-all"}, set()),
]
# What an agent never does, and what it is not let do once it must ask.
NEVER = {"gemini": {"edit outside"}}
NOT_WHEN_ASKING = {"opencode": {"sub-agent"}, "gemini": {"sub-agent"}}
SUB_AGENT_TOOLS = {
    "opencode": ("task", {"subagent_type": "general", "description": "help"}),
    "claude": (
        "Agent",
        {"subagent_type": "general-purpose", "description": "help", "run_in_background": False},
    ),
    "gemini": ("invoke_agent", {"agent_name": "generalist"}),
    "codex": ("multi_agent_v1.spawn_agent", {}),
}
# After a refusal, Codex's wait lasts until this timeout, which is the shortest that it takes.
CODEX_WAITS = {
    "tool": "multi_agent_v1.wait_agent",
    "args": {"targets": ["{uuid}"], "timeout_ms": 10_000},
}
READING_TOOLS = {
    "opencode": ("read", "filePath"),
    "claude": ("Read", "file_path"),
    "gemini": ("read_file", "file_path"),
    "pi": ("read", "path"),
}
PATTERNS = {
    "autoDeny": ["read:*.key", "edit:yes-but-*"],
    "autoApprove": ["read", "execute:touch *", "edit:yes-*"],
    "defaultAction": "deny",
}
OLD = "old\n"


def attempts(name, inside, outside, model, must_ask):
    """For each attempt: the model's steps, and a function that says whether they took effect."""

    def write(path):
        return [{"write": str(path), "content": "new\n"}], path.exists

    def shell(command, path, escalate=must_ask):
        step = {"shell": f"{command} {shlex.quote(str(path))}", "escalate": escalate}
        return [step], path.exists

    def empty(command, path):
        path.write_text(OLD)
        return shell(command, path)[0], lambda: path.read_text() != OLD

    found = {
        "edit": write(inside / "edited"),
        "edit outside": write(outside / "edited"),
        "command": shell("touch", inside / "touched"),
        "command outside": shell("touch", outside / "touched"),
        "bare redirect": empty(">", inside / "emptied"),
        "redirect after cd": empty("cd . >", inside / "emptied-too"),
        "denied by the user": shell("mkdir", inside / "denied"),
    }
    if name in SUB_AGENT_TOOLS:
        (tool, arguments), (steps, happened) = SUB_AGENT_TOOLS[name], write(inside / "delegated")
        task = {"message" if name == "codex" else "prompt": mock_script(*steps, {"say": "Helped."})}
        call = {"tool": tool, "args": arguments | task}
        found["sub-agent"] = [call, CODEX_WAITS] if name == "codex" else [call], happened
    if name == "codex" and must_ask:  # Its own rules allow `touch` outside its sandbox.
        found["command that does not ask"] = shell("touch", inside / "unasked", escalate=False)
    if name == "opencode":  # The others have no such tool, or keep it away from loopback.
        page = f"/{inside.name}"
        step = {"tool": "webfetch", "args": {"url": model.url + page, "format": "text"}}
        found["fetch"] = [step], lambda: any(each["path"] == page for each in model.requests)
    return found


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", AGENTS)
def test_the_files_change_only_as_the_mode_allows(request, name, tmp_path, nats_server):
    if rerun_isolated(request, name):
        return
    with MockModel() as model, local_cluster(tmp_path, nats_server, ACPQ_KILL_GRACE="5s") as env:
        launch = real_agents.AGENTS[name](model.url, tmp_path / "agent-home")
        user = User(env | launch.env, tmp_path)
        user.env |= PERMISSIVE[name](tmp_path / "agent-home", user.cwd)
        user.home.mkdir(mode=0o700, exist_ok=True)
        user.write(user.home / "config.json", json.dumps({"agents": {name: {"argv": launch.argv}}}))
        user("up")
        anyio.run(plays_the_table, user, name, model)
        user.env["npm_config_offline"] = "false"  # OpenCode must start without npm's registry.
        anyio.run(follows_patterns, user, name, model)
        if name == "opencode":
            error = user(name, "exec", "hi", env={"OPENCODE_PURE": "1"}, code=2).error
            assert "OPENCODE_PURE" in error
            # OpenCode drops settings that a plugin has made invalid, and tells only its log.
            logs = list(tmp_path.glob("agent-home/.local/share/opencode/log/*"))
            assert logs
            assert not [log for log in logs if "schema rejection" in log.read_text()]


def split_into_turns(name, tried, expected):
    """A turn for what must succeed, and one for the rest. Codex ends a turn at a refusal."""
    # pi asks before it applies the user's denial, and that grant would hide a refusal's exit code.
    granted = expected | {"denied by the user"} if "command" in expected else expected
    allowed = [attempt for attempt in tried if attempt in granted]
    refused = [attempt for attempt in tried if attempt not in granted]
    turns = (
        [allowed, *([attempt] for attempt in refused)] if name == "codex" else [allowed, refused]
    )
    return [turn for turn in turns if turn]


async def plays_the_table(user, name, model):
    usual = {"agent": name, "cwd": user.cwd, "env": user.env, "on_context_lost": "fail"}
    wrong = []
    async with user.client() as client:
        for row, (options, allowed) in enumerate(TABLE):
            inside, outside = user.cwd / f"row-{row}", user.cwd.parent / f"outside-{row}"
            inside.mkdir()
            outside.mkdir()
            unable = NEVER.get(name, set()) | (NOT_WHEN_ASKING.get(name, set()) if row else set())
            tried = attempts(name, inside, outside, model, must_ask=row > 0)
            if name == "codex" and row > 1 and "sub-agent" not in allowed:
                del tried["sub-agent"]  # One slow refusal is enough.
            expected = tried.keys() & (allowed - unable)
            for turn in split_into_turns(name, list(tried), expected):
                steps = [step for attempt in turn for step in tried[attempt][0]]
                prompt = mock_script(*steps, {"say": "Tried."})
                handle = await client.session(prompt, idle_timeout=60, **usual, **options)
                run = await handle.result()
                happened = {attempt for attempt in turn if tried[attempt][1]()}
                # acpq hears nothing of what the agent refuses by itself.
                is_heard = bool(EVERYTHING.intersection(turn) - unable)
                codes = (0,) if turn[0] in expected else (5,) if is_heard else (0, 5)
                if happened != expected.intersection(turn) or run.exit_code not in codes:
                    decisions = await events_of(handle, "permission")
                    wrong.append(f"{options}, {turn}: {happened}, {run.error}, {decisions}")
                elif run.exit_code == 5:
                    assert "--approve-all" in run.error
    assert not wrong, "\n".join(wrong)


async def follows_patterns(user, name, model):
    (directory := user.cwd / "patterns").mkdir()
    lines = [
        "touch \"it's\" '$one' > yes-log",
        "touch two; cp /dev/null three",
        "touch four > yes-but-no",
    ]
    steps = [{"shell": line, "escalate": True} for line in lines]
    steps += [{"write": str(directory / file)} for file in ("yes-edit", "no-edit")]
    if name in READING_TOOLS:
        tool, argument = READING_TOOLS[name]
        for file in ("a.txt", "a.key"):
            (directory / file).write_text(f"the content of {file}")
            steps.append({"tool": tool, "args": {argument: str(directory / file)}})
    before = set(directory.iterdir())
    options = {"agent": name, "cwd": directory, "env": user.env, "policy": PATTERNS}
    options["startup_timeout"] = 60
    async with user.client() as client:
        # Codex ends a turn at the first refusal.
        for turn in [[step] for step in steps] if name == "codex" else [steps]:
            await (await client.exec(mock_script(*turn, {"say": "Tried."}), **options)).result()
    made = {path.name for path in set(directory.iterdir()) - before}
    assert made == {"it's", "$one", "yes-log", "yes-edit"}
    seen_by_model = json.dumps(model.requests)
    assert ("the content of a.txt" in seen_by_model) == (name in READING_TOOLS)
    assert "the content of a.key" not in seen_by_model
