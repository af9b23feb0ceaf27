"""Flows that go wrong, and `runs retry`."""

import pytest

from acpq.errors import UsageError
from tests.acpq.flows.author import write_flow

pytestmark = pytest.mark.anyio

# `bad` gets a decorator, a body and perhaps an edge.
FRAME = """
@flow.compute
def first(ctx): return ran("first")
@flow.{}
def bad(ctx):
    {}
@flow.compute
def last(ctx): return "end"
flow.edge(first, bad)
{}
"""
EDGE = "flow.edge(bad, last)"
SWITCH = "flow.switch(bad, on='$.next', cases={'last': last})"
FAN_OUT = "@flow.compute\ndef each(ctx): ...\nflow.fan_out(bad, over='$.all', to=each, join=last)"
TYPED = "acp(output=list[int], agent=lambda ctx: ctx.input)"


@pytest.mark.parametrize(
    ("decorator", "body", "edge", "mended", "told"),
    [
        ("compute", "return {'next': 'lost'}", SWITCH, "return {'next': 'last'}", "'lost'.*'last'"),
        ("compute", "return {'nxt': 1}", SWITCH, "return {'next': 'last'}", r"nothing at \$.next"),
        ("compute", "return {'all': 7}", FAN_OUT, "return {'all': [7]}", "7, which is not a list"),
        (TYPED, "return 'prose'", EDGE, "return script('[1]')", "did not fit twice"),
        ("compute", "sys.exit(3)", EDGE, "pass", r"sys.exit\(3\)"),
        ("compute", "os._exit(3)", EDGE, "pass", "process exited .*3"),
        ("compute(timeout=TIMEOUT)", "while True: time.sleep(1)", EDGE, "pass", "timeout"),
        ("compute", "return object()", EDGE, "pass", "output is not JSON"),
        ("shell", "return ['sh', '-c', 'echo no; exit 2']", EDGE, "return ['true']", "with 2: no"),
        ("shell", "return 'ls -l'", EDGE, "return ['true']", "a list of arguments"),
        ("acp", "return 7", EDGE, "return 'hello'", "prompt"),
        (
            "acp(cwd='made')",
            "return 'hi'",
            EDGE,
            "os.mkdir('made'); return 'hi'",
            "made.* not exist",
        ),
    ],
)
async def test_a_fault_names_its_node_keeps_the_outputs_and_can_be_retried(
    author, decorator, body, edge, mended, told
):
    run = await author.run(
        FRAME.format(decorator.replace("TIMEOUT", "0.5"), body, edge), author.user.agent()
    )
    with pytest.raises(Exception, match=f"^bad: .*{told}"):
        run.check()
    assert run.outputs["first"] == 1
    again = await author.retry(run, FRAME.format(decorator.replace("TIMEOUT", "0"), mended, edge))
    assert again.outputs["last"] == "end"
    assert (again.retry_of, again.steps[0].kept, author.ran) == (run.run_id, True, ["first"])


async def test_an_endless_cycle_ends_at_the_limit_and_a_retry_has_the_limit_anew(author):
    flow = """
        @flow.compute
        def spin(ctx): return ran("spin") > 14
        @flow.compute
        def end(ctx): ...
        flow.switch(spin, on="$", cases={True: end, False: spin})
    """
    run = await author.run(flow, max_steps=10)
    assert run.error == "spin: the run reached its limit of 10 steps; look for an endless cycle"
    assert (await author.retry(run)).ok
    assert len(author.ran) == 15


async def test_a_case_that_is_added_takes_the_output_that_was_paid_for(author):
    body = "return {'next': 'other', 'n': ran('bad')}"
    run = await author.run(FRAME.format("compute", body, SWITCH))
    again = await author.retry(
        run, FRAME.format("compute", body, SWITCH.replace("'last'", "'other'"))
    )
    assert again.ok
    assert author.ran == ["first", "bad"]


async def test_code_that_no_longer_fits_is_refused_unless_the_retry_goes_back(author):
    chain = "".join(
        f"@flow.compute\ndef {n}(ctx): ran('{n}'); assert '{n}' != 'c'\n" for n in "abc"
    )
    run = await author.run(chain + "flow.edge(a, b, c)")
    mended = chain.replace("!=", "or")
    with pytest.raises(UsageError, match="its compute node b is gone"):
        await author.retry(run, mended.replace("def b", "def x") + "flow.edge(a, x, c)")
    with pytest.raises(UsageError, match=r"a no longer leads to b; .*--from b"):
        await author.retry(run, mended + "flow.edge(a, c, b)")
    with pytest.raises(UsageError, match="'bb' did not run; did you mean 'b'"):
        await author.retry(run, from_node="bb")
    again = await author.retry(run, mended + "flow.edge(a, c, b)", from_node="b")
    assert author.ran == list("abccb")
    with pytest.raises(UsageError, match=f"already retried as {again.run_id}"):
        await author.retry(run)
    with pytest.raises(UsageError, match="completed; to redo a part of it, use --from"):
        await author.retry(again)


async def test_a_retry_goes_on_in_the_same_conversation(author):
    run = await author.run("""
        @flow.acp
        def tell(ctx): return "walnut " + script("ok")
        @flow.acp
        def ask(ctx):
            assert ran("ask") > 1
            return script({"recall": "walnut"})
        flow.edge(tell, ask)
    """)
    assert (await author.retry(run)).outputs["ask"] == "remembered"
    assert len(author.user.agent_events("turn_start")) == 2


def test_a_failure_is_shown_listed_and_retried_from_the_command_line(user):
    flow = write_flow(
        user,
        """
        @flow.acp
        def ask(ctx): return "the question " + script("the answer \\x1b[31m")
        @flow.compute
        def divide(ctx):
            print("the log")
            return 1 / (ran("divide") - 1)
        flow.edge(ask, divide)
        """,
    )
    failed = user("submit", flow, "--agent", user.agent(), code=1)
    assert failed.error == "acpq: divide: ZeroDivisionError: division by zero"
    assert f'File "{flow}", line' in failed.stderr
    assert "acpq_worker" not in failed.stderr
    (listed,) = user("runs", "list", "--status", "failed", "--cwd", ".", "--format", "json").json
    shown = user("runs", "show", listed["runId"][:8]).stdout
    for part in ("the question", "the answer", "the log", "ZeroDivisionError", "return 1 /"):
        assert part in shown
    assert "\x1b" not in shown
    again = user("runs", "retry", listed["runId"], "--from", "ask", "--format", "json").json
    assert again["outputs"]["divide"] == 1
    assert len(user.agent_events("turn_start")) == 2
