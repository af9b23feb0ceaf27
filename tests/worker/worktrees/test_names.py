"""Branches that are known by their keys."""

import pytest

from tests.worker.worktrees.repos import branches_of, make_repository

pytestmark = pytest.mark.anyio

TICKETS = """
    from pathlib import Path
    from acpq import Flow
    flow = Flow("tickets")
    @flow.compute
    def tickets(ctx):
        print("listed")
        return [{"id": "ABC-7", "team": "x"}, {"id": "ui: a/b", "team": "x"}]
    @flow.compute
    def fix(ctx):
        Path("fix.txt").write_text(ctx.item["id"])
        return ctx.visits(fix) < 2
    @flow.checkpoint
    def review(ctx):
        return [ctx.visits(fix), ctx.visits(tickets)]
    @flow.compute
    def report(ctx):
        return [ctx.visits(fix), ctx.visits(tickets), ctx.apply("ui: a/b")]
    flow.fan_out(tickets, to=fix, join=report, worktree=True, key=KEY)
    flow.switch(fix, on="$", cases={True: fix, False: review})
"""

NESTED = """
    from acpq import Flow
    flow = Flow("nested")
    @flow.compute
    def outer(ctx):
        return [{"n": 7}]
    @flow.compute
    def count(ctx):
        return ctx.visits(count) < 3
    @flow.compute
    def inner(ctx):
        return ["only"]
    @flow.compute
    def work(ctx):
        raise ValueError("no")
    @flow.compute
    def inner_end(ctx): ...
    @flow.compute
    def end(ctx): ...
    flow.fan_out(outer, to=count, join=end, key="$.n")
    flow.switch(count, on="$", cases={True: count, False: inner})
    flow.fan_out(inner, to=work, join=inner_end)
"""


async def test_a_key_names_a_branch_everywhere_and_a_bad_key_loses_nothing(user):
    make_repository(user.cwd)
    path = user.write("../tickets.py", TICKETS.replace("KEY", '"$.team"'))
    async with user.client() as client:
        failed = await (await client.submit(path, **user.options())).result()
        assert "items 0 and 1 have the same key 'x'; mend the output, or key=" in failed.error
        user.write(path, TICKETS.replace("KEY", 'lambda ticket: ticket["id"]'))
        handle = await client.retry(failed.run_id, flow=path)
        async for event in handle.events():
            assert event.data.get("text") != "listed\n"
            if event.type == "run_waiting":
                break
        asked = await client.approvals.list(handle.run_id)
        assert {each.label: each.summary for each in asked} == {"ABC-7": [3, 0], "ui-a-b": [3, 0]}
        assert "review[ABC-7]" in user("approvals", "list", "--run", handle.run_id).stdout
        for each in asked:
            await client.approvals.answer(each, True)
        run = await handle.result()
        assert run.outputs["report"] == [0, 1, ["fix.txt"]]
        assert (user.cwd / "fix.txt").read_text() == "ui: a/b"
        assert {step.label for step in run.steps} == {None, "ABC-7", "ui-a-b"}
        assert branches_of(user.cwd) == [f"acpq/{failed.run_id}/{n}" for n in ("ABC-7", "ui-a-b")]
        assert "+ABC-7" in (await handle.diff("ABC-7"))[0].text


def test_progress_and_errors_name_nested_branches_and_inline_steps_are_counted(user):
    ran = user("submit", user.write("nested.py", NESTED), "-a", "demo", code=1)
    assert ran.stderr.count("count[7] ok") == 4
    assert "work[7][0]: " in ran.error
