"""A conversation outlives its agent's process, with its settings."""

import json

import pytest

from acpq.errors import RunFailedError
from tests.worker.agents.talk import first_event

pytestmark = pytest.mark.anyio

RECALL = {"recall": "plum"}


def openings(talk):
    ways = ("session/new", "session/resume", "session/load")
    return [method.removeprefix("session/") for method in talk.methods() if method in ways]


@pytest.mark.parametrize(
    ("options", "ways", "notices"),
    [
        ((), ["resume"], []),
        (("--capabilities", "load"), ["load"], []),
        (("--fail", "session/resume"), ["resume", "load"], []),
        (("--capabilities", ""), ["new"], ["context_rebuilt"]),
        (("--crash", "session/resume"), ["resume", "new"], ["context_rebuilt"]),
    ],
)
async def test_a_conversation_survives_a_killed_agent(talk, options, ways, notices):
    talk.agent_options = options
    await talk.turn("noted", words="plum")
    assert (await talk.turn(RECALL)).text == "remembered"
    assert openings(talk) == ["new"]
    await talk.kill_agent()
    assert (await talk.turn(RECALL)).text == "remembered"
    assert (openings(talk)[1:], await talk.notices()) == (ways, notices)
    assert (await talk.turn(RECALL)).text == "remembered"
    assert await talk.notices() == []
    assert len(talk.received("session/prompt")[-1]["params"]["prompt"]) == 1


@pytest.mark.parametrize("code", [-32002, -32601, -32602, -32603])
async def test_every_failure_to_load_has_one_outcome(talk, code):
    talk.agent_options = ("--capabilities", "load", "--fail", f"session/load={code}")
    await talk.client.sessions.new(**talk.options())
    await talk.kill_agent()
    assert (await talk.turn("noted", words="plum", on_context_lost="fail")).ok
    assert await talk.notices() == []
    await talk.kill_agent()
    run = await talk.turn(RECALL, on_context_lost="fail")
    assert (run.failure.code, len(talk.received("session/prompt"))) == ("context_lost", 1)
    assert (await talk.turn(RECALL)).text == "remembered"
    assert await talk.notices() == ["context_rebuilt"]


async def test_a_rebuild_that_never_reached_the_model_is_sent_again(talk):
    talk.agent_options = ("--capabilities", "")
    await talk.turn("noted", words="plum")
    await talk.kill_agent()
    assert (await talk.turn({"error": 429})).failure.code == "quota"
    await talk.turn("again")
    assert "plum" in talk.received("session/prompt")[-1]["params"]["prompt"][0]["text"]


async def test_settings_are_set_again_before_the_prompt(talk):
    talk.agent_options = ("--option", "effort=low,high")
    await talk.turn("hi", model="large", system_prompt="Be brief")
    session = await talk.session()
    await session.set(**talk.options(mode="plan", config_options={"effort": "high"}))
    await talk.kill_agent()
    run = await talk.turn({"show": "mode"}, {"show": "options"})
    assert run.text == 'plan{"model": "large", "effort": "high"}'
    assert talk.received("session/resume")[0]["params"]["_meta"]["systemPrompt"] == "Be brief"


async def test_no_prompt_is_sent_if_a_setting_cannot_be_set_again(talk):
    wrapper = talk.user.write("agent.sh", f"exec {talk.user.agent()}")
    await talk.turn("hi", agent="sh agent.sh", mode="plan")
    await talk.kill_agent()
    wrapper.write_text(f"exec {talk.user.agent('--fail', 'session/set_mode')}")
    run = await talk.turn("dangerous", agent="sh agent.sh")
    assert "session/set_mode" in run.error
    assert len(talk.received("session/prompt")) == 1


async def test_a_setup_that_failed_halfway_leaves_nothing_behind(talk):
    await talk.turn("hi")
    with pytest.raises(RunFailedError, match="no option 'colour'"):
        await (await talk.session()).set(
            **talk.options(model="large", config_options={"colour": "red"})
        )
    assert (await talk.turn({"show": "model"})).text == "small"


async def test_a_new_system_prompt_reaches_a_live_session(talk):
    await talk.turn("noted", words="plum", system_prompt="Be brief")
    run = await talk.turn({"show": "setup"}, append_system_prompt="Be kind")
    assert json.loads(run.text)["_meta"]["systemPrompt"] == {"append": "Be kind"}
    assert (await talk.turn(RECALL)).text == "remembered"
    assert openings(talk) == ["new", "resume"]


async def test_a_control_goes_through_the_sessions_owner(talk):
    talk.agent_options = ("--lock-sessions",)
    await talk.turn("hi")
    await (await talk.session()).set(**talk.options(model="large"))
    assert (await talk.turn({"show": "model"})).text == "large"
    assert (len(talk.pids()), openings(talk)) == (1, ["new"])


@pytest.mark.parametrize("options", [(), ("--keep-locks",), ("--capabilities", "resume")])
async def test_a_locked_session_moves_to_a_process_with_the_new_environment(talk, options):
    talk.agent_options = ("--lock-sessions", *options)
    await talk.turn("noted", words="plum")
    env = talk.user.env | {"NEW": " anew"}
    run = await talk.turn(RECALL, {"env": "NEW"}, env=env, on_context_lost="fail")
    assert run.text == "remembered anew"


async def test_a_lock_in_a_busy_process_is_waited_for(talk):
    talk.agent_options = ("--lock-sessions", "--keep-locks")
    await talk.turn("noted", words="plum")
    bystander = await talk.start({"wait_for": "go"}, "undisturbed")
    await talk.turns_started(2)
    moved = await talk.queue(RECALL, fresh=True, on_context_lost="fail")
    assert (await first_event(moved, "notice"))["code"] == "session_held"
    talk.user.write("go", "")
    assert (await moved.result()).text == "remembered"
    assert [step.outcome for step in (await bystander.result()).steps] == ["ok"]


async def test_a_nodes_model_does_not_stay_for_the_next_node(talk):
    flow = talk.user.write(
        "models.py",
        """
        from acpq import Flow

        flow = Flow("models")
        ASK = 'SCRIPT<<[{"show": "model"}, {"show": "turn"}, {"cost": 0.5}]>>'

        @flow.acp(model="large")
        def plan(ctx): return ASK

        @flow.acp
        def do(ctx): return ASK

        flow.edge(plan, do)
        """,
    )
    run = await (await talk.client.submit(flow, **talk.options())).result()
    assert (run.outputs, run.usage.cost) == ({"plan": "large1", "do": "small2"}, 1)
