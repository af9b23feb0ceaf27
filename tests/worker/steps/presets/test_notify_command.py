"""`notify.command` hears of each ending of a role loop, once and with its reason."""

import json
import shlex

import pytest

from acpq.presets.engine.graph import compile_plan
from acpq.wire.effects import JournalEntry, SendMessage
from acpq.wire.graph import PRESET
from acpq.wire.jobs import JobResult
from acpq.wire.messages import Envelope, RunTimer, SubmitRun
from acpq.wire.options import Place, ResolvedOptions
from acpq.wire.runs import RunSpec
from acpq_coordinator.runs.decide import RunRules
from tests.acpq.presets.cast import cast, commit_all, emit, prompts, until_event
from tests.acpq.presets.test_engine import plan_of
from tests.rig.waiting import eventually

pytestmark = pytest.mark.anyio

ALONE = 'review.enabled = false\nrole = [{id = "maker"}]\n'
DONE, HANG = emit("task.complete"), {"hang": True}

TWO_NODES = """
from acpq import Flow
flow = Flow("two")

@flow.preset("alone.toml")
def first(ctx):
    return "make tea"

@flow.preset("alone.toml")
def second(ctx):
    return "make more"

flow.edge(first, second)
"""


@pytest.fixture
async def client(user):
    command = f"(cat; echo) >> {shlex.quote(str(user.cwd.parent / 'notified'))}"
    user.write("tell.sh", command)
    user.write("alone.toml", f'{ALONE}notify.command = "sh tell.sh"')
    commit_all(user)
    async with user.client() as client:
        yield client


async def told(user, count):
    """What the command has been told, once that is at least so many endings."""
    path = user.cwd.parent / "notified"
    await eventually(lambda: path.exists() and path.read_text().count("\n") >= count)
    return list(map(json.loads, path.read_text().splitlines()))


async def reasons(user, count):
    return [each["stop_reason"] for each in await told(user, count)]


def test_a_timeout_is_told_even_before_the_first_step():
    program = compile_plan(plan_of(notify__command="true"))
    options = ResolvedOptions(Place("host", "h"), "/", "demo", timeout=1)
    submit = SubmitRun(RunSpec(PRESET, "x", program, "null", options))
    rules, sent = RunRules(), []
    state = rules.empty("r")
    for message in (submit, RunTimer(), *[JobResult("r.1", "", "cancelled")] * 2):
        decision = rules.decide(state, Envelope("m", "run.r", message), 0)
        if decision.head:
            state = rules.apply(state, JournalEntry(1, "m", 0, decision.head, decision.records))
        sent += [each.body for each in decision.effects if isinstance(each, SendMessage)]
    (spec,) = [each.spec for each in sent if isinstance(each, SubmitRun)]
    assert json.loads(spec.input)["ending"]["failure_code"] == "timeout"
    assert spec.options.timeout is None


async def test_a_spent_budget_is_told(user, client):
    options = cast(user, maker=[[{"cost": 2}, emit("more")]])
    await client.presets.run("alone.toml", "x", budget=1, **options)
    assert await reasons(user, 1) == ["budget"]


async def test_a_stopped_pause_is_told(user, client):
    hook = 'hook = [{phase = "pre_run", command = "false", on_error = "suspend"}]\n'
    user.write("paused.toml", hook + (user.cwd / "alone.toml").read_text())
    handle = await client.presets.run("paused.toml", "x", **cast(user, maker=[DONE]))
    await until_event(handle, "run_waiting")
    await client.approvals.answer((await handle.show()).approvals[0], "stop")
    assert await reasons(user, 1) == ["hook"]


async def test_a_merge_that_fails_is_not_told_as_a_completion(user, client):
    ours = shlex.quote(str(user.cwd / "tea"))
    options = cast(user, maker=[[{"shell": "echo green > tea"}, DONE]])
    settings = {"worktree.automerge": True, "hooks.post_run": f"echo black > {ours}"}
    run = await (await client.presets.run("alone.toml", "x", settings=settings, **options)).wait()
    assert not run.ok
    assert await reasons(user, 1) == [run.failure.code]


async def test_a_cancel_in_a_node_is_told_and_a_retry_tells_only_its_own_ending(user, client):
    options = cast(user, maker=[DONE, HANG, DONE])
    handle = await client.submit(user.write("two.py", TWO_NODES), worktree=True, **options)
    await eventually(lambda: len(prompts(user)) == 2)
    await told(user, 1)
    await handle.cancel()
    await told(user, 2)
    retry = await client.retry(handle.run_id)
    assert (await retry.wait()).ok
    assert [(each["run_id"], each["stop_reason"]) for each in await told(user, 3)] == [
        (handle.run_id, "completion_event"),
        (handle.run_id, "cancelled"),
        (retry.run_id, "completion_event"),
    ]
    notices = [e.data["message"] async for e in retry.events(follow=False) if e.type == "notice"]
    assert sum("notify.command" in each for each in notices) == 1
