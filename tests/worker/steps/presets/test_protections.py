"""Restricted roles, screens and hooks on `emit`, on a real cluster."""

import json

import pytest

from tests.acpq.presets.cast import PAIR, cast, commit_all, emit, git, prompts, roles_played, verb
from tests.worker.steps.presets.test_notify_command import told
from tests.worker.steps.presets.test_screens import KEY

pytestmark = pytest.mark.anyio

READY, DONE = emit("work.ready"), emit("task.complete", "all done")
# The prompts and the agent's commands are stored, so the key is never written in one piece.
LEAK = {"shell": f"printf '%s%s\\n' {KEY[:4]} {KEY[4:]} > key.txt"}


@pytest.fixture
async def client(user):
    async with user.client() as client:
        yield client


async def start(user, client, preset, options, settings=None):
    user.write("pair.toml", preset)
    return await client.presets.run("pair.toml", "make tea", settings=settings, **options)


async def decisions(handle):
    events = [e.data async for e in handle.events(follow=False) if e.type == "permission"]
    return [(each["title"], each.get("allowed", False)) for each in events]


async def test_a_read_only_role_can_only_keep_notes_and_emit(user, client):
    user.write("app/kept", "")
    commit_all(user)
    judge = [
        {"permission": "Write key.txt", "path": "key.txt"},
        {"shell": "echo x > key.txt; echo x > ../above; git commit -qm x --allow-empty; true"},
        {"shell": 'echo seen > "$AUTOLOOP_STATE_DIR/notes.md"'},
        {"shell": '"$AUTOLOOP_BIN" emit task.complete "all done"'},
    ]
    options = cast(user, maker=[[{"write": "tea", "content": "hot"}, READY]], judge=[judge])
    preset = user.write("../pair.toml", PAIR + "read_only = true")
    handle = await client.presets.run(str(preset), "x", **options | {"cwd": user.cwd / "app"})
    run = await handle.result()
    assert run.ok, run.error
    assert git(user, "status", "--porcelain") == "?? app/tea\n"
    assert git(user, "rev-list", "--count", "HEAD") == "1\n"
    assert await decisions(handle) == [("Write key.txt", False)]
    assert (user.cwd / f"app/.acpq/runs/{run.run_id}/notes.md").read_text() == "seen\n"


async def test_without_a_sandbox_a_change_by_a_read_only_role_fails_the_run(user, client):
    user.write("mine", "an earlier change")
    options = cast(user, maker=[READY], judge=[[LEAK, DONE]]) | {"sandbox": "off"}
    run = await (await start(user, client, PAIR + "read_only = true", options)).result()
    assert run.failure.code == "read_only"
    assert run.failure.message.startswith("key.txt changed during the turn of judge")


async def test_a_disallowed_tool_is_refused_and_its_use_without_asking_fails_the_run(user, client):
    def command(line):
        return {"permission": line, "kind": "execute", "input": {"command": line}}

    own = '"$AUTOLOOP_BIN" emit work.ready'
    maker = [
        command("make"),
        command(f"{own}; make"),
        command(own),
        {"write": "tea", "content": ""},
    ]
    maker += [{"terminal": "{1} emit work.ready"}]
    judge = [{"tool": "Fetch a page", "kind": "fetch"}]
    settings = {"backend.disallowed_tools": "Bash,WebFetch", "event_loop.audit_file_mods": True}
    handle = await start(user, client, PAIR, cast(user, maker=[maker], judge=[judge]), settings)
    run = await handle.result()
    assert run.failure.code == "disallowed_tool"
    assert "WebFetch without asking" in run.failure.message
    assert [allowed for _, allowed in await decisions(handle)] == [False, False, True, True]
    notices = [e.data["message"] async for e in handle.events(follow=False) if e.type == "notice"]
    assert "maker, which has disallowed tools, changed tea" in notices


async def test_approve_all_does_not_hold_for_a_role_that_is_not_trusted(user, client):
    ask = {"permission": "Write tea"}
    options = cast(user, maker=[[ask, READY]], judge=[[ask, DONE]])
    handle = await start(user, client, PAIR + "backend_trust_all_tools = false", options)
    assert (await handle.result()).failure.code == "permission_denied"
    assert await decisions(handle) == [("Write tea", True), ("Write tea", False)]


async def test_a_secret_holds_up_completion_and_is_never_stored(user, client):
    options = cast(user, maker=[[LEAK, READY]], judge=[DONE, [{"shell": "rm key.txt"}, DONE]])
    settings = {"acceptance.assert_no_secrets": True}
    refused = await (await start(user, client, PAIR, options, settings)).result()
    assert (refused.failure.code, prompts(user)) == ("screen", [])
    commit_all(user)
    handle = await client.retry(refused.run_id, env=user.env)
    assert (await handle.result()).ok
    assert roles_played(user) == ["maker", "judge", "judge"]
    assert "key.txt:1: AWS Access Key" in prompts(user)[2]
    stored = [await handle.show(), *[event async for event in handle.events(follow=False)]]
    assert KEY not in repr(stored)


HOOKS = r"""
[[hook]]
phase = "pre_emit"
command = 'case "$AUTOLOOP_EMIT_PAYLOAD" in early*) echo not yet; exit 1; esac'
on_error = "block"
[[hook]]
phase = "pre_emit"
command = '''test $AUTOLOOP_EMIT_TOPIC != work.ready || echo '{"payload": "stirred"}' '''
mutate = "event"
[[hook]]
phase = "post_emit"
command = 'test -e ../open && echo $AUTOLOOP_ITERATION $AUTOLOOP_EMIT_TOPIC >> ../emitted'
on_error = "block"
[hooks]
pre_run = '"$AUTOLOOP_BIN" memory add learning "the pot is in $AUTOLOOP_PROJECT_DIR"'
post_iteration = 'git rev-list --count $AUTOLOOP_GIT_SHA_BEFORE..$AUTOLOOP_GIT_SHA_AFTER >> ../new'
[progress]
metric_cmd = 'echo "2 pots, $AUTOLOOP_ITERATION.5 cups"; echo 99 >&2'
name = "cups"
[notify]
command = "(cat; echo) >> ../notified"
"""


async def test_hooks_judge_events_use_the_tool_measure_and_notify(user, client):
    commit_all(user)
    maker = [{"shell": "git commit -qm tea --allow-empty"}, READY]
    judge = [[emit("task.complete", "early"), "LOOP_COMPLETE"], ["early LOOP_COMPLETE"], DONE]
    handle = await start(user, client, PAIR + HOOKS, cast(user, maker=[maker], judge=judge))
    assert (await handle.result()).failure.code == "hook"
    await told(user, 1)
    user.write("../open", "")
    run = await (await client.retry(handle.run_id, env=user.env)).result()
    assert run.ok, run.error
    assert roles_played(user) == ["maker", "judge", "judge", "judge"]
    first, second, third, _ = prompts(user)
    assert f"the pot is in {user.cwd}" in first
    assert "Event: work.ready\nstirred" in second
    assert "task.complete was refused" in third
    assert "not yet" in third
    outside = user.cwd.parent
    assert (outside / "emitted").read_text() == "1 work.ready\n4 task.complete\n"
    assert (outside / "new").read_text().split() == ["1", "0", "0", "0"]
    endings = [(each["stop_reason"], each["iterations"]) for each in await told(user, 2)]
    assert endings == [("hook", 0), ("completion_event", 4)]
    shown = await verb(user, client, "inspect", "progress", run.run_id, "--format", "csv")
    assert shown.split()[1:] == ["1,cups,1.5", "2,cups,2.5", "3,cups,3.5", "4,cups,4.5"]


CHAIN = """
budget.max_runtime_ms = 150
[[chain]]
name = "two"
step = [{preset = "pair.toml"}, {preset = "pair.toml", backend.command = %s}]
"""


async def test_a_chain_keeps_its_budget_and_each_step_its_agent(user, client):
    agent = cast(user, maker=[[{"sleep": 0.15}, READY]], judge=[DONE])["agent"]
    user.write("pair.toml", PAIR)
    user.write("chains.toml", CHAIN % json.dumps(agent))
    record = {"id": "mem-1", "type": "learning", "text": "warm the pot"}
    user.write(".autoloop/memory.jsonl", json.dumps(record))
    # The first step's agent is whole only with the arguments after `--`.
    command, _, rules = agent.partition(" --rules ")
    words = ["chain", "run", "two", "x", "-b", command, "--approve-all", "--", "--rules"]
    handle = await verb(user, client, *words, *rules.split())
    assert "the chain used its budget" in (await handle.result()).error
    assert roles_played(user) == ["maker", "judge"]
    assert "warm the pot" in prompts(user)[0]
    again = await client.retry(handle.run_id, agent="false", env=user.env)
    assert (await again.result()).ok
    memory = client.presets.memory(user.cwd)
    await memory.change(lambda entries: [each for each in entries if each.kind == "meta"])
    assert [each.key for each in await memory.read()] == ["imported_from"]


async def test_arguments_reach_a_presets_own_command_and_screens_work_in_a_worktree(user, client):
    options = cast(user, maker=[[LEAK, READY]], judge=[[{"shell": "rm key.txt; true"}, DONE]])
    command, _, rules = options["agent"].partition(" --rules ")
    settings = f"backend.command = {json.dumps(command)}\nisolation.enabled = true\n"
    user.write(
        "pair.toml", f"{settings}acceptance.assert_no_secrets = true\n{PAIR}read_only = true"
    )
    commit_all(user)
    user.write("mine.env", KEY)
    words = ["run", "pair.toml", "x", "-i", 3, "--approve-all", "--", "--rules"]
    run = await (await verb(user, client, *words, *rules.split())).result()
    assert run.failure.code == "max_iterations"
    assert "does not hold\nkey.txt:1: AWS Access Key\n\n" in prompts(user)[2]
    assert git(user, "status", "--porcelain") == "?? mine.env\n"
    cast(user, maker=[READY], judge=[DONE])
    words[3:3] = ["--follow-up", run.run_id]
    run = await (await verb(user, client, *words, *rules.split())).result()
    assert run.failure.code == "max_iterations"
    assert "key.txt:1: AWS Access Key" in prompts(user)[-1]
