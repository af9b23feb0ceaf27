"""Fix each ticket of a Node project in a worktree of its own, test it, and push it if approved."""

from acpq import Context, Flow, ShellResult

flow = Flow("tickets", permissions="approve-all")


@flow.compute
def tickets(ctx: Context) -> list[dict[str, str]]:
    return list(ctx.input)


@flow.acp
def fix(ctx: Context) -> str:
    if test in ctx:
        return f"The tests fail. Mend that.\n\n{ctx[test].combined_output[-4000:]}"
    return f"Fix this ticket, and add a test.\n\n# {ctx.item['title']}\n\n{ctx.item['body']}"


@flow.action
def test(ctx: Context) -> ShellResult:
    return ctx.shell(["npm", "test"], check=ctx.visits(fix) == 3)  # The third failure is final.


@flow.checkpoint(choices=["push", "skip"])
def approve(ctx: Context) -> str:
    return f"{ctx.item['title']}: the tests pass.\n\n{ctx.diff()}"


@flow.action
def push(ctx: Context) -> str:
    return ctx.push(branch=f"fix/{ctx.item['id']}", message=ctx.item["title"]).branch


@flow.compute
def report(ctx: Context) -> dict[str, str]:
    endings = zip(ctx[tickets], ctx.branch_results, strict=True)
    return {ticket["id"]: ending.error or ending.output for ticket, ending in endings}


flow.fan_out(
    tickets, to=fix, join=report, key="$.id", limit=4, on_error="collect",
    worktree=True, base="origin/main", setup="npm ci",
)  # fmt: skip
flow.edge(fix, test)
flow.switch(test, on="$.exitCode", cases={0: approve}, default=fix)
flow.switch(approve, on="$", cases={"push": push, "skip": report})
