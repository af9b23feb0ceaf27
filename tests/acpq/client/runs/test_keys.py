"""A key names one task, and its run belongs to the call that created the run."""

import signal
import uuid
from random import Random

import anyio
import pytest
from msgspec.structs import replace

from acpq.errors import UsageError
from acpq.wire.effects import JournalEntry
from acpq.wire.graph import single_step
from acpq.wire.messages import CancelRun, Envelope, SubmitRun
from acpq.wire.options import Place, ResolvedOptions
from acpq.wire.runs import RunSpec
from acpq_coordinator.runs.decide import RunRules
from tests.acpq.flows.author import write_flow
from tests.rig.user import script
from tests.rig.waiting import eventually
from tests.worker.worktrees.repos import make_repository

pytestmark = pytest.mark.anyio

SPEC = RunSpec(
    "exec", "task", single_step("prompt"), "[]", ResolvedOptions(Place("host", "h"), "/", "agent")
)
HELD = script("begun\n", {"wait_for": "go"}, "done")


@pytest.mark.parametrize("seed", range(30))
def test_in_any_order_a_run_is_withdrawn_only_by_its_creator(seed):
    runs, random = RunRules(), Random(seed)
    messages = [SubmitRun(replace(SPEC, submitter=name)) for name in "aabb"] + [
        CancelRun("gone", "b")
    ]
    random.shuffle(messages)
    state = runs.empty("run")
    for number, message in enumerate(messages):
        decision = runs.decide(state, Envelope(str(number), "run.run", message), 0)
        if decision.head:
            state = runs.apply(state, JournalEntry(number, "", 0, decision.head, decision.records))
    creator = next(each.spec.submitter for each in messages if isinstance(each, SubmitRun))
    assert bool(state.run.halted or state.run.ended) == (creator == "b")


async def test_giving_up_on_a_repeated_key_leaves_the_run_going(user):
    key = uuid.uuid4().hex
    async with user.client() as client:
        first = await client.exec(HELD, key=key, **user.options())
        for milliseconds in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32):
            with anyio.move_on_after(milliseconds / 1000):
                assert not (await client.exec(HELD, key=key, **user.options())).is_new
        second = user.start("exec", "--agent", user.agent(), "--key", key, HELD)
        while "begun" not in (line := await anyio.to_thread.run_sync(second.stdout.readline)):
            assert line, second.stderr.read()
        second.send_signal(signal.SIGINT)
        await eventually(lambda: second.poll() is not None)
        assert second.returncode == 130
        assert f"{first.run_id} goes on" in second.stderr.read()
        user.write("go", "")
        assert first.is_new
        assert (await first.wait()).ok


async def test_a_key_is_refused_for_any_other_task(user):
    make_repository(user.cwd)
    flow = write_flow(user, "@flow.compute\ndef one(ctx): return ctx.input")
    options = user.options()
    turn, submission, comparison = ({**options, "key": uuid.uuid4().hex} for _ in range(3))
    agents = [comparison.pop("agent")]
    async with user.client() as client:
        handles = [
            await client.session(HELD, **turn),
            await client.submit(flow, 1, **submission),
            *await client.compare(agents, "one", **comparison),
        ]
        assert not (await client.session(HELD, **turn)).is_new
        assert not (await client.submit(flow, 1, budget=1, **submission)).is_new
        others = {
            "prompt": lambda: client.session("two", **turn),
            "session": lambda: client.session(HELD, name="other", **turn),
            "model": lambda: client.session(HELD, model="large", **turn),
            "command": lambda: client.exec(HELD, **turn),
            "input": lambda: client.submit(flow, 2, **submission),
            "directory": lambda: client.submit(flow, 1, worktree=True, **submission),
            "agent": lambda: client.compare(["demo", *agents], "one", **comparison),
        }
        for part, start in others.items():
            with pytest.raises(UsageError, match=f"which has another {part}"):
                await start()
        user.write("go", "")
        assert all([(await handle.wait()).ok for handle in handles])
        assert len(await client.runs(cwd=user.cwd)) == len(handles)
