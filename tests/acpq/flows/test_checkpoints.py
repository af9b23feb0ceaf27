"""People in the loop."""

import pexpect
import pytest

from acpq.errors import NotFoundError, UsageError
from tests.acpq.flows.author import executions, write_flow
from tests.rig.user import ACPQ

pytestmark = pytest.mark.anyio

SHIP = """
    @flow.checkpoint(choices=["ship", "hold"])
    def approve(ctx):
        ran("approve")
        return "Ship it?"
    @flow.compute
    def after(ctx): return ctx[approve].upper()
    flow.edge(approve, after)
"""


def test_a_checkpoint_holds_no_slot_and_lasts_across_a_restart(sole_user):
    user, flow = sole_user, write_flow(sole_user, SHIP)
    user("up", "--slots", "1")
    first, second = (user("submit", flow, "--format", "json", code=6).json for _ in range(2))
    assert (first["status"], first["approvals"][0]["summary"]) == ("waiting", "Ship it?")
    user("down")
    refused = user("runs", "resume", first["runId"], "--input-json", '"sip"', code=2)
    assert "choose from ship, hold" in refused.error
    resumed = user("runs", "resume", first["runId"], "--input-json", '"ship"', "--format", "json")
    assert resumed.json["outputs"]["after"] == "SHIP"
    user("approvals", "answer", second["approvals"][0]["id"], "hold")
    assert (
        user("runs", "wait", second["runId"], "--format", "json").json["outputs"]["after"] == "HOLD"
    )
    assert executions(user) == ["approve"] * 2


def test_without_a_terminal_the_advice_chooses_nothing_when_pasted(user):
    said = user("submit", write_flow(user, SHIP), code=6).stderr
    assert "the run asks: Ship it?\n" in said
    assert " VALUE` (ship / hold)\n" in said


def test_a_terminal_is_asked_until_the_answer_fits(user):
    argv = [*ACPQ[1:], "submit", str(write_flow(user, SHIP))]
    terminal = pexpect.spawn(ACPQ[0], argv, cwd=user.cwd, env=user.env, timeout=60)
    try:
        for typed in ("maybe", "ship"):
            terminal.expect_exact("Answer (ship / hold): ")
            terminal.sendline(typed)
        terminal.expect_exact("SHIP")
        terminal.expect(pexpect.EOF)
    finally:
        terminal.close()
    assert terminal.exitstatus == 0


async def test_a_typed_answer_is_checked_and_given_once(author):
    handle = await author.start("""
        class Budget(Struct):
            dollars: int
        @flow.checkpoint(output=Budget)
        def ask(ctx): return {"needs": 3}
        @flow.compute
        def after(ctx): return ctx[ask].dollars
        flow.edge(ask, after)
    """)
    (approval,), approvals = await author.checkpoints(handle), author.client.approvals
    with pytest.raises(UsageError, match=r"\$\.dollars"):
        await approvals.answer(approval.id, {"dollars": "few"})
    assert (await handle.summary()).status == "waiting"
    await approvals.answer(approval.id, {"dollars": 5})
    with pytest.raises(NotFoundError):
        await approvals.answer(approval, {"dollars": 6})
    run = await handle.result()
    assert run.outputs["after"] == 5
    assert [(step.node, step.outcome) for step in run.steps] == [("ask", "ok"), ("after", "ok")]


async def test_a_checkpoint_and_a_subflow_time_out(author):
    outputs = await author.outputs("""
        inner = Flow("inner")
        @inner.checkpoint
        def forever(ctx): ...
        @flow.checkpoint(timeout="200ms")
        def ask(ctx): ...
        @flow.subflow(inner, timeout="200ms")
        def call(ctx): ...
        @flow.compute
        def end(ctx): return [result.error for result in ctx.results.values()]
        flow.switch(ask, on="$result.outcome", cases={"timed_out": call})
        flow.switch(call, on="$result.outcome", cases={"timed_out": end})
    """)
    assert outputs["end"] == [
        "nobody answered within 200ms; raise its timeout=",
        "the subflow did not end within 200ms; raise its timeout=",
    ]
