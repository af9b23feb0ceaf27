"""Whatever a person sends to a role loop is read by a turn, or refused."""

import pytest

from acpq.errors import UsageError
from acpq.presets.engine import graph
from acpq.wire.presets import AddTask, GiveGuidance, PresetTask
from tests.acpq.presets.cast import PAIR, cast, emit, prompts
from tests.acpq.presets.test_engine import Loop, plan_of
from tests.rig.waiting import eventually

pytestmark = pytest.mark.anyio

LATE = GiveGuidance("also the docs")


def at_the_judge(tmp_path, more=""):
    (path := tmp_path / "pair.toml").write_text(PAIR + more)
    loop = Loop(plan_of(str(path)))
    assert loop.turn("work.ready") == "judge"
    return loop


def test_guidance_during_the_last_turn_holds_up_completion(tmp_path):
    loop = at_the_judge(tmp_path)
    assert loop.turn("task.complete", messages=[LATE]) == "judge"
    assert loop.state.guidance == [LATE.text]
    assert loop.turn("task.complete") == graph.FINISH


@pytest.mark.parametrize("message", [LATE, AddTask(PresetTask("", "also the docs"))])
@pytest.mark.parametrize(
    ("more", "node"),
    [
        ('[acceptance]\nverify_cmd = "true"', graph.ACCEPT),
        ('[hooks]\npost_iteration = "true"', graph.HOOKS),
        ('[hooks]\npost_run = "true"', graph.HOOKS),
    ],
)
def test_a_message_after_the_last_turn_holds_up_completion(tmp_path, more, node, message):
    (path := tmp_path / "pair.toml").write_text(PAIR + more)
    loop = Loop(plan_of(str(path)))
    if loop.turn("work.ready") == graph.HOOKS:
        loop.step([])
    assert loop.turn("task.complete") == node
    assert loop.step([], messages=[message]) == "judge"


async def test_guidance_is_read_until_the_loop_completes_and_refused_after(user):
    preset = user.write("pair.toml", PAIR)
    judge = [[{"wait_for": "go"}, emit("task.complete")]]
    options = cast(user, maker=[emit("work.ready")], judge=judge)
    async with user.client() as client:
        handle = await client.presets.run(str(preset), "x", **options)
        loop = await client.presets.get(handle)
        await eventually(lambda: len(prompts(user)) == 2)
        await loop.guide(LATE.text)
        user.write("go", "")
        assert (await handle.wait()).ok
        assert [LATE.text in prompt for prompt in prompts(user)] == [False, False, True]
        assert (await loop.current_state()).state.sealed_by == handle.run_id
        with pytest.raises(UsageError, match="has completed"):
            await loop.guide("too late")
