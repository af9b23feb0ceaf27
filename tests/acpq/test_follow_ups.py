"""Runs that go on in an earlier run's worktree and conversations."""

import msgspec
import pytest

from acpq.bus.records.inbox import post
from acpq.client.runs.handle import RunHandle
from acpq.errors import UsageError
from acpq.history.journal import read_spec
from acpq.util.ids import new_id
from acpq.wire.messages import Envelope, SubmitRun, run_journal
from tests.rig.user import script
from tests.rig.waiting import eventually
from tests.worker.worktrees.repos import in_worktree, make_repository

pytestmark = pytest.mark.anyio

FLOW = """
    from acpq import Flow
    flow = Flow("work")
    @flow.acp
    def work(ctx):
        return ctx.input
    @flow.compute
    def key(ctx):
        return ctx.key
    flow.edge(work, key)
"""


def turn(file, cost, *more):
    return script({"shell": f"touch {file}"}, {"cost": cost}, *more, {"show": "turn"})


async def follow_up(client, earlier, run_input):
    """Submit the earlier run's spec again, as a loop does. Gives a function to wait for the end."""
    link, run = client._link, new_id()
    spec = await read_spec(link.store, earlier)
    spec = msgspec.structs.replace(spec, input=msgspec.json.encode(run_input).decode())
    await post(link.store, Envelope(new_id(), run_journal(run), SubmitRun(spec, earlier)))

    async def ended():
        await eventually(lambda: link.head(run))
        return await RunHandle(link, run).result()

    return ended


async def test_a_flow_goes_on_after_what_a_person_did_meanwhile(user, tmp_path):
    make_repository(user.cwd)
    path, gate = user.write("../flow.py", FLOW), tmp_path / "gate"
    options = {**user.options(), "permissions": "approve-all", "worktree": True}
    async with user.client() as client:
        first = await (await client.submit(path, turn("one", 1), **options)).result()
        person = await client.continue_run(first.run_id, turn("two", 2, {"wait_for": str(gate)}))
        ended = await follow_up(client, first.run_id, turn("three", 4))
        gate.touch()
        third = await ended()
        assert third.continuation_of == person.run_id
        assert (third.outputs["work"], third.usage.cost) == ("3", 4)
        assert third.outputs["key"] != first.outputs["key"]
        assert third.worktrees[0].files == ["one", "three", "two"]
        assert third.worktrees[0].directory == first.worktrees[0].directory
        with pytest.raises(UsageError, match=f"continued as {third.run_id}"):
            await client.continue_run(person.run_id, "again")

        await (await client.run(third.run_id)).apply()
        fourth = await client.continue_run(third.run_id, turn("four; rm one", 8))
        assert (await fourth.result()).outputs["prompt"] == "4"
        await fourth.apply()
        assert [(user.cwd / name).exists() for name in ("one", "four")] == [False, True]
        everything = {first.run_id, person.run_id, third.run_id, fourth.run_id}
        assert set((await client.clean(*everything)).cleaned) == everything


async def test_a_prompt_goes_on_in_its_conversation(user):
    make_repository(user.cwd)
    async with user.client() as client:
        first = await in_worktree(user, client, "touch one")
        blocks = [{"type": "text", "text": turn("two", 1)}]
        second = await (await follow_up(client, first.run_id, blocks))()
    assert (second.outputs["prompt"], second.worktrees[0].files) == ("2", ["one", "two"])
