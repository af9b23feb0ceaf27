"""Each kind of node and its options, on a real cluster."""

import pytest

from acpq.errors import UsageError
from tests.acpq.flows.author import until
from tests.rig.waiting import is_alive

pytestmark = pytest.mark.anyio


async def test_compute_action_shell_and_subflow(author):
    run = await author.run(
        """
        inner = Flow("inner")

        @inner.compute
        async def double(ctx):
            assert not ctx.outputs
            return ctx.input * 2

        @flow.action()
        def act(ctx):
            print("printed")
            ctx.log("logged", 1)
            return ctx.shell(["sh", "-c", "exit 4"]).exit_code

        @flow.shell(check=False)
        def command(ctx):
            os.mkdir("sub")
            line = 'cat; basename "$PWD"; echo "$A$0" >&2; exit 3'
            return Command(["sh", "-c", line, "$(no)"], cwd="sub", env={"A": "é"}, stdin="in ")

        @flow.shell(parse=lambda result, ctx: int(result.stdout) + ctx[act])
        def parsed(ctx):
            return ["echo", str(ctx.input["n"])]

        @flow.subflow(inner)
        def call(ctx):
            return ctx[parsed]

        flow.edge(act, command, parsed, call)
        """,
        {"n": 1},
    )
    command = run.outputs.pop("command")
    assert (command["combinedOutput"], command["exitCode"]) == ("in sub\né$(no)\n", 3)
    assert run.outputs == {"act": 4, "parsed": 5, "call": {"double": 10}}
    assert run.steps[0].log == "printed\nlogged 1\n"


async def test_sessions_are_shared_named_or_thrown_away_and_each_branch_has_its_own(author):
    outputs = await author.outputs("""
        @flow.acp
        def tell(ctx): return "walnut " + script("ok")
        @flow.acp
        def shared(ctx): return script({"recall": "walnut"})
        @flow.acp(session="other")
        def named(ctx): return "pecan " + script({"recall": "walnut"})
        @flow.acp(session="other")
        def named_again(ctx): return script({"recall": "pecan"})
        @flow.acp(session=None)
        def once(ctx): return "cashew " + script({"recall": "walnut"})
        @flow.acp(session=None)
        def twice(ctx): return script({"recall": "cashew"})
        @flow.acp
        def branch(ctx): return script({"recall": "walnut"})
        @flow.acp
        def joined(ctx): return script({"recall": "walnut"})

        flow.edge(tell, shared, named, named_again, once, twice)
        flow.parallel(twice, to=[branch], join=joined)
    """)
    assert [name for name, said in outputs.items() if said == "remembered"] == [
        "shared",
        "named_again",
        "joined",
    ]


async def test_a_node_chooses_its_agent_model_and_directory(author):
    (author.user.cwd / "sub").mkdir()
    outputs = await author.outputs(
        """
        @flow.acp(agent=lambda ctx: ctx.input, model="huge", cwd="sub", parse=str.split)
        def own(ctx): return script({"show": "model"}, " ", {"shell": 'basename "$PWD"'})
        @flow.acp
        def usual(ctx): return [{"type": "text", "text": script({"show": "model"})}]
        flow.edge(own, usual)
        """,
        author.user.agent("--models", "tiny,huge"),
        model="large",
    )
    assert outputs == {"own": ["huge", "sub"], "usual": "large"}


async def test_a_typed_reply_is_asked_for_again_once_and_a_decision_routes(author):
    rules = author.user.write(
        "rules.json",
        r"""[
          {"match": "cannot be used", "steps": ["See [1]:\n```json\n{\"stars\": 4}\n```\nBye"]},
          {"match": "Rate", "steps": [{"say": {"stars": "many"}}]},
          {"match": "Ship", "steps": ["I say {\"route\": \"no\", \"reason\": \"why\"}."]}
        ]""",
    )
    outputs = await author.outputs(
        """
        class Rating(Struct):
            stars: int
        @flow.acp(output=Rating)
        def rate(ctx): return "Rate it"
        @flow.decision(choices=["yes", "no"])
        def decide(ctx): return f"Ship {ctx[rate].stars}?"
        @flow.compute
        def yes(ctx): ...
        @flow.compute
        def no(ctx): return ctx[decide].reason
        flow.edge(rate, decide)
        flow.switch(decide, on="$.route", cases={"yes": yes}, default=no)
        """,
        agent=author.user.agent("--rules", rules),
    )
    assert outputs == {
        "rate": {"stars": 4},
        "decide": {"route": "no", "reason": "why"},
        "no": "why",
    }
    first, second, _ = author.user.agent_events("turn_start")
    assert "JSON Schema" in first["prompt"]
    assert "$.stars" in second["prompt"]
    assert first["session"] == second["session"]


@pytest.mark.parametrize("reason", ["refusal", "max_tokens"])
async def test_a_turn_that_stops_short_is_not_ok_and_a_switch_can_see_that(author, reason):
    outputs = await author.outputs(
        """
        @flow.acp
        def ask(ctx): return script("well", {"stop": ctx.input})
        @flow.compute
        def handle(ctx): return [ask in ctx, ctx.results["ask"].stop_reason]
        flow.switch(ask, on="$result.outcome", cases={"failed": handle})
        """,
        reason,
    )
    assert outputs == {"handle": [False, reason]}


async def test_retry_backs_off_and_keeps_the_key(author):
    run = await author.run("""
        @flow.compute(retry=Retry(3, backoff="100ms"))
        def flaky(ctx):
            if ran(ctx.key) < 3:
                raise OSError("not yet")
            return ctx.attempt
    """)
    assert run.outputs == {"flaky": 3}
    first, second, third = run.steps
    assert (second.started_at - first.ended_at).total_seconds() > 0.099
    assert (third.started_at - second.ended_at).total_seconds() > 0.199


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("compute", "ran(os.getpid()); time.sleep(600)"),
        ("shell", "return ['sh', '-c', 'setsid sleep 600 & echo $! >> ran.log; wait']"),
        ("acp", "return script({'shell': 'echo $$ >> ran.log; exec sleep 600'})"),
    ],
)
async def test_a_timeout_ends_the_process_that_does_the_work(author, kind, body):
    # On a loaded machine the first timeouts may pass before the work has begun.
    for seconds in (1.5, 6, 30):
        run = await author.run(f"@flow.{kind}(timeout={seconds})\ndef slow(ctx):\n    {body}")
        assert (run.status, run.failure.node, run.exit_code) == ("timed_out", "slow", 3)
        if author.ran:
            break
    if kind == "compute":
        assert f'File "{author.user.cwd}/flow.py"' in run.failure.detail
        assert run.failure.detail.endswith(body)
    else:
        assert run.failure.detail is None
    (pid,) = author.ran
    await until(lambda: not is_alive(int(pid)))


async def test_a_limit_holds_across_runs(author):
    body = """
        @flow.compute
        def items(ctx): return [1, 2, 3]
        @flow.compute(limit=Limit("test_a_limit_holds_across_runs", 2))
        def work(ctx):
            ran("in")
            wait_for("go")
            ran("out")
        @flow.compute
        def end(ctx): ...
        flow.fan_out(items, to=work, join=end)
    """
    handles = [await author.start(body) for _ in range(2)]
    for handle in handles:
        held = 0
        async for event in (events := handle.events()):
            if (held := held + (event.type == "step_held")) == 3:
                await events.aclose()
    await until(lambda: len(author.ran) >= 2)
    author.touch("go")
    assert [(await handle.result()).ok for handle in handles] == [True, True]
    lines = author.ran
    assert max(lines[:n].count("in") - lines[:n].count("out") for n in range(len(lines))) == 2


async def test_a_flow_that_needs_a_mode_is_refused_without_it(author):
    body = "flow.permissions = 'approve-all'\n@flow.compute\ndef one(ctx): return 1"
    with pytest.raises(UsageError, match="grant it with --approve-all"):
        await author.start(body)
    assert await author.outputs(body, permissions="approve-all") == {"one": 1}


async def test_a_bundle_has_what_the_flow_needs_and_ignores_later_edits(author):
    user = author.user
    user.write("é dir/near.py", "VALUE = 'near'")
    user.write("é dir/pack/__init__.py", "")
    user.write("é dir/pack/late.py", "from .deep import VALUE")
    user.write("é dir/pack/deep.py", "VALUE = 'deep'")
    user.write("é dir/prompts/a.md", "prompt")
    source = """\ufeffimport near, time
from pathlib import Path
from acpq import Flow
flow = Flow("bundled", files=["prompts/*.md"])
@flow.checkpoint
def pause(ctx): ...
@flow.compute
def read(ctx):
    from pack.late import VALUE
    return [near.VALUE, VALUE, (Path(__file__).parent / "prompts/a.md").read_text()]
flow.edge(pause, read)
"""
    path = user.write("é dir/repo.flow.py", source.replace("\n", "\r\n"))
    handle = await author.client.submit(path, **user.options())
    for file in [file for file in path.parent.rglob("*") if file.is_file()]:
        file.write_text("raise SystemExit")
    await author.client.approvals.allow(*await author.checkpoints(handle))
    assert (await handle.result()).outputs["read"] == ["near", "deep", "prompt"]
