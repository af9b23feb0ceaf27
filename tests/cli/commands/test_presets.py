"""The verbs, as another front end calls them, and at the command line."""

import csv
import json
import re

import pytest

from acpq.errors import AcpqError, ConflictError, NotFoundError, UsageError
from tests.acpq.presets.cast import (
    PAIR,
    cast,
    commit_all,
    emit,
    git,
    prompts,
    roles_played,
    tool,
    until_event,
    verb,
)

pytestmark = pytest.mark.anyio

READY, DONE = emit("work.ready"), emit("task.complete", "all done")
CHAINS = """
budget = {max_steps = 2}
[[chain]]
name = "twice"
steps = ["pair"]
step = [{preset = "pair", backend = {timeout_ms = 60000, prompt_mode = "arg"}}]
"""


@pytest.fixture
async def client(user):
    user.write("presets/pair.toml", PAIR)
    async with user.client() as client:
        yield client


@pytest.fixture
def say(user, client):
    async def say(*words):
        return await verb(user, client, *words)

    return say


async def test_guidance_tasks_and_events_reach_a_run_in_progress(user, client, say):
    gated = ["thinking", {"wait_for": "gate"}, READY]
    closing = [tool("task", "complete", "task-1"), DONE]
    options = cast(user, maker=[gated, READY], judge=[closing])
    handle = await client.presets.run("pair", "make tea", **options)
    await until_event(handle, "update")
    assert handle.run_id in await say("guide", "use", "the blue pot")
    await say("control", "guide", handle.run_id[:6], "then rinse it", "--no-interrupt")
    assert await say("task", "add", "-p", "high", "warm the cups") == "task-1\n"
    assert await say("task", "add", "--soft", "buy lemons") == "task-2\n"
    await say("task", "update", "task-2", "buy limes")
    with pytest.raises(NotFoundError, match="task-9"):
        await say("task", "complete", "task-9")
    with pytest.raises(UsageError, match=r"did you mean 'work\.rejected'"):
        await say("emit", "work.rejectd")
    await say("emit", "work.rejected", "start over")
    (listed,) = [
        r for r in json.loads(await say("loops", "--json")) if r.get("runId") == handle.run_id
    ]
    assert (listed["preset"], listed["iteration"], listed["role"]) == ("pair", 1, "maker")
    assert "guidance:   use the blue pot" in await say("loops", "show", handle.run_id)
    health = json.loads(await say("loops", "health", "--json"))
    assert handle.run_id in [run["runId"] for run in health["active"]]
    user.write("gate", "")
    assert (await handle.wait()).ok
    assert roles_played(user) == ["maker", "maker", "judge"]
    assert ["use the blue pot\n\nthen rinse it" in p for p in prompts(user)] == [False, True, False]
    assert "Event: work.rejected\nstart over" in prompts(user)[1]
    assert (
        await say("task") == "- [ ] task-2 (soft): buy limes\n- [x] task-1 (high): warm the cups\n"
    )
    assert handle.run_id not in await say("loops")
    assert handle.run_id in await say("loops", "--all")
    with pytest.raises(UsageError, match="has completed"):
        await say("guide", "too late")


async def test_control_interrupts_a_turn_and_answers_a_question(user, client, say):
    turns = [["thinking", {"hang": True}], emit("human.ask", "Sugar?"), READY]
    handle = await client.presets.run("pair", "x", **cast(user, maker=turns, judge=[DONE]))
    await until_event(handle, "update")
    assert "interrupt: yes" in await say("control", "capabilities", handle.run_id)
    await say("control", "interrupt", handle.run_id, "-m", "stop dithering")
    await until_event(handle, "run_waiting")
    (question,) = json.loads(await say("control", "show", handle.run_id, "--json"))["approvals"]
    await say("control", "respond", handle.run_id, question["id"], "two", "lumps")
    assert (await handle.wait()).ok
    assert user.agent_events("turn_end")[0]["result"]["stopReason"] == "cancelled"
    assert "stop dithering" in prompts(user)[1]
    assert "The answer: two lumps" in prompts(user)[2]


async def test_inspect_and_memory(user, client, say):
    with pytest.raises(NotFoundError, match="no role loop has run"):
        await say("inspect", "scratchpad")
    await say("memory", "add", "preference", "tea", "no milk")
    first = ["brewed \x1b[31m", {"cost": 0.5}, tool("memory", "add", "learning", "it is hot")]
    first += [emit("issue.discovered", "a crack"), READY]
    handle = await client.presets.run("pair", "x", **cast(user, maker=[first], judge=[DONE]))
    assert (await handle.wait()).ok
    assert "preference tea: no milk" in prompts(user)[0]
    assert await say("inspect", "prompt", 1) == prompts(user)[0]
    assert (await say("inspect", "output", 1)).startswith("brewed \\x1b[31m")
    assert "Iteration 2, judge, emitted task.complete" in await say("inspect", "scratchpad")
    assert "+## Your role: judge" in await say("inspect", "diff", handle.run_id, 1, 2)
    rows = csv.DictReader((await say("inspect", "metrics", "--format", "csv")).splitlines())
    assert [(row["role"], row["event"], row["outcome"]) for row in rows] == [
        ("maker", "loop.start", "continue:routed_event"),
        ("judge", "work.ready", "complete:completion_event"),
    ]
    journal = json.loads(
        await say("inspect", "journal", "--iter", 1, "--topic", "work.ready", "--json")
    )
    assert [event["type"] for event in journal] == ["event_emitted"]
    assert "a crack" in await say("inspect", "coordination")
    assert json.loads(await say("inspect", "usage", "--json"))["total"]["cost"] == 0.5
    assert "all done" in await say("inspect", "chain")
    assert '"work.ready" -> "judge"' in await say("inspect", "topology", "--format", "graph")
    user.write(f".acpq/runs/{handle.run_id}/plan.md", "")
    (file,) = json.loads(await say("loops", "artifacts", handle.run_id, "--json"))["files"]
    assert file.endswith("/plan.md")
    with pytest.raises(UsageError, match="did you mean 'journal'"):
        await say("inspect", "jornal")
    with pytest.raises(NotFoundError, match="no iteration 7"):
        await say("inspect", "output", 7)

    async def memory():
        return {m["text"]: m["tier"] for m in json.loads(await say("memory", "--json"))}

    assert await memory() == {"no milk": "project", "it is hot": "run"}
    learning = (await say("memory", "find", "HOT", "--format", "quiet")).strip()
    await say("memory", "promote", learning)
    await say("memory", "add", "learning", "It is  hot.")
    assert (await say("memory", "status")).startswith("3 in the project")
    await say("memory", "compact")
    assert await memory() == {"no milk": "project", "it is hot": "project"}
    assert await say("memory", "prune", "--max-age", 1) == "removed nothing\n"
    assert await say("memory", "prune", "--max-age", "1ms") == f"removed {learning}\n"


async def test_clones_of_one_origin_share_their_memory(user, say):
    for name, url in (("a", "git@host.invalid:x/y.git"), ("b", "https://u:p@host.invalid/x/y")):
        git(user, "init", "-q", name)
        git(user, "-C", name, "remote", "add", "origin", url)
    await say("memory", "add", "meta", "owner", "us", "--cwd", "a")
    assert "owner: us" in await say("memory", "--cwd", "b")
    assert await say("memory") == "Memory is empty.\n"


async def test_config_overrides_a_preset_and_names_each_origin(user, say):
    async def shown():
        config = json.loads(await say("config", "show", "--preset", "pair", "--json"))
        return config["settings"][key], config["origins"][key]

    key = "event_loop.max_iterations"
    file = user.write(".acpq/overrides/pair.toml", "# mine\n")
    await say("config", "set", "--repo", "--preset", "pair", f"{key}=7")
    assert await shown() == (7, str(file))
    assert "# mine" in file.read_text()
    await say("config", "unset", "--repo", "--preset", "pair", key)
    assert await shown() == (20, str(user.cwd / "presets/pair.toml"))
    with pytest.raises(UsageError, match=f"did you mean '{key}'"):
        await say("config", "set", "--repo", "--preset", "pair", "max_iterations=7")
    await say("config", "set", "--user", "--preset", "pair", f"{key}=5")
    await say("config", "set", "--repo", "--preset", "pair", f"{key}=7")
    assert (await shown())[0] == 5  # The file has more than the user's own commands put there.
    await say("config", "trust", "--preset", "pair")
    await say("config", "set", "--repo", "--preset", "pair", f"{key}=8")
    assert (await shown())[0] == 8
    await say("config", "trust", "--preset", "pair", "--revoke")
    assert (await shown())[0] == 5
    await say("config", "unset", "--user", "--preset", "pair", key)  # Other tests share this home.
    assert (await shown())[0] == 8
    assert "config.json" in await say("config", "path")
    assert "Example" in await say("run", "--help")
    with pytest.raises(UsageError, match="is for a terminal"):
        await say("down")


@pytest.mark.parametrize(
    ("strategy", "subjects"),
    [
        ("squash", ["pair: make tea"]),
        ("rebase", ["pair: make tea", "brew"]),
        ("merge", ["pair: make tea", "brew"]),
    ],
)
async def test_a_worktree_is_merged_whole_or_not_at_all(user, client, say, strategy, subjects):
    commit_all(user)
    work = {"shell": "echo hot > tea; git add tea; git commit -qm brew; echo one > sugar"}
    options = cast(user, maker=[[work, READY]], judge=[DONE])
    handle = await client.presets.run("pair", "make tea", worktree=True, **options)
    run = (await handle.wait()).run_id
    assert await say("worktree", "diff", run) == "sugar\ntea\n"
    assert f"acpq/{run}: completed, 2 files changed" in await say("worktree", "show", run)
    assert await say("worktree", "clean") == "There is nothing to clean.\n"
    mine = user.write("tea", "cold\n")
    with pytest.raises(AcpqError, match="uncommitted work"):
        await say("worktree", "merge", run, "--strategy", strategy)
    commit_all(user)
    with pytest.raises(ConflictError, match="tea"):
        await say("worktree", "merge", run, "--strategy", strategy)
    assert (mine.read_text(), git(user, "status", "--porcelain")) == ("cold\n", "")
    git(user, "reset", "-q", "--hard", "HEAD~")
    before = git(user, "rev-parse", "HEAD").strip()
    await say("worktree", "merge", run, "--strategy", strategy)
    assert git(user, "log", "--topo-order", "--format=%s", f"{before}..").splitlines() == subjects
    assert bool(git(user, "log", "--merges")) == (strategy == "merge")
    assert (mine.read_text(), git(user, "status", "--porcelain")) == ("hot\n", "")
    assert json.loads(await say("worktree", "--json"))[0]["status"] == "merged"
    assert await say("worktree", "clean") == f"cleaned {run}\n"


async def test_nothing_is_merged_into_a_rebase_that_may_be_aborted(user, say):
    commit_all(user)
    commit_all(user)
    agent = cast(user, maker=[[{"write": "tea", "content": "hot"}, READY]], judge=[DONE])["agent"]
    git(user, "-c", "sequence.editor=echo break >", "rebase", "-i", "HEAD~")
    handle = await say("run", "pair", "x", "--agent", agent, "--approve-all", "--automerge")
    assert "is in a rebase" in (await handle.wait()).error
    git(user, "rebase", "--abort")
    user("runs", "retry", handle.run_id)
    assert git(user, "show", "HEAD:tea") == "hot"
    assert len(prompts(user)) == 2


@pytest.mark.parametrize("line", [("runs", "clean", "--older-than", ""), ("worktree", "clean", "")])
async def test_an_empty_argument_does_not_mean_everything(say, line):
    with pytest.raises(AcpqError, match="''"):
        await say(*line)


async def test_an_empty_objective_does_not_start_the_usual_one(user, say):
    user.write("PROMPT.md", "other work")
    for given in ([""], ["-f", str(user.write("objective.md", "\n"))]):
        with pytest.raises(AcpqError, match="the objective is empty"):
            await say("run", "autocode", "-a", "demo", "--approve-all", *given)


def test_the_command_line_runs_a_chain_in_a_worktree_and_merges_it(user):
    user.write("presets/pair.toml", PAIR + "[core]\nlog_level = false\n")
    user.write("chains.toml", CHAINS)
    commit_all(user)
    agent = cast(user, maker=[[{"append": "tea", "content": "cup\n"}, READY]], judge=[DONE])[
        "agent"
    ]
    assert "--approve-all" in user("run", "pair", "x", "-b", agent, code=2).error
    ran = user("chain", "run", "twice", "run", "it", "-b", agent, "--approve-all", "--automerge")
    assert ran.stdout == "all done\n"
    assert "acpq does not act on core.log_level" in ran.stderr
    assert "chains.toml: acpq does not act on chain.step.backend.prompt_mode" in ran.stderr
    assert "iteration 3/22 · maker · on loop.start" in ran.stderr
    assert "## Objective\nrun it\n" in prompts(user)[2]
    assert git(user, "show", "HEAD:tea") == "cup\ncup\n"
    limited = user("run", "pair", "x", "-i", 1, "-b", agent, "--approve-all", code=1)
    assert "reached its limit of 1 iteration unfinished" in limited.error
    advised = re.search(r"`acpq (inspect .*?)`", limited.error)[1].split()
    user("run", "pair", "x", "-b", agent, "--approve-all")
    assert "Iteration 1, maker" in (scratchpad := user(*advised).stdout)
    assert "judge" not in scratchpad
    assert "completed" not in limited.stdout + limited.stderr.replace("(completed)", "")


def test_a_scheduled_loop_runs_a_preset_and_deals_with_its_quota(user):
    user.write("presets/pair.toml", PAIR)
    quota = {"error": -32603, "message": "429 rate limit exceeded"}
    agent = cast(user, maker=[quota, READY], judge=[DONE])["agent"]
    schedule = ("--interval", "10ms", "--until", "all done", "--backoff", "10ms", "--max", 5)
    preset = ("--preset", "pair", "--set", "event_loop.transient_max_pauses=0")
    ran = user("loop", *schedule, *preset, "--agent", agent, "--approve-all", "make tea")
    assert "out of quota" in ran.stderr
    assert roles_played(user) == ["maker", "maker", "judge"]


async def test_run_gives_a_front_end_the_handle_and_works_in_its_directory(user, say):
    agent = cast(user, maker=[READY], judge=[DONE])["agent"]
    user.write("PROMPT.md", "\ufeffmake thé\r\n")
    handle = await say("run", "presets/pair.toml", "--agent", agent, "--approve-all")
    assert (await handle.wait()).ok
    assert "## Objective\nmake thé\n" in prompts(user)[0]
    assert handle.run_id in await say("runs", "--cwd", ".")
    assert await say("runs", "clean", handle.run_id) == "Cleaned 1 run.\n"


@pytest.mark.parametrize("place", ["--pool", "--repo"])
async def test_a_role_loop_runs_in_a_pool(user, say, place):
    commit_all(user)
    agent = cast(user, maker=[READY], judge=[DONE])["agent"]
    where = (place, "default" if place == "--pool" else user.cwd.as_uri())
    line = ("run", user.cwd / "presets/pair.toml", "x", "--agent", agent, "--approve-all", *where)
    run = await (await say(*line)).wait()
    assert run.ok, run.error
    assert str(user.cwd) not in {turn["cwd"] for turn in user.agent_events("turn_start")}
