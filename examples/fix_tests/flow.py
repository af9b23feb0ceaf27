"""An agent mends the code until the tests pass.

    acpq submit examples/fix_tests/flow.py --approve-all --input-json '{"command": ["tox"]}'

The input's `command` runs the tests (pytest). After every `rounds` fixes (3) that have not helped,
a person decides whether to go on. The run completes only if the tests pass.
"""

from typing import Literal

from msgspec import Struct

from acpq import Context, Flow

OUTPUT_CHARACTERS = 8000


class Verdict(Struct):
    next: Literal["done", "fix", "ask"]
    fixes: int


flow = Flow("fix-tests", permissions="approve-all")


@flow.shell(check=False, timeout="30m")
def run_tests(ctx: Context) -> list[str]:
    return list(ctx.input.get("command", ["pytest", "-x", "-q"]))


@flow.compute
def judge(ctx: Context) -> Verdict:
    fixes = ctx.outputs["judge"]["fixes"] + 1 if "judge" in ctx.outputs else 0
    if ctx[run_tests].ok:
        return Verdict("done", fixes)
    return Verdict("ask" if fixes and fixes % ctx.input.get("rounds", 3) == 0 else "fix", fixes)


# All rounds share one session, so the agent knows what it has tried.
@flow.acp(timeout="30m")
def fix(ctx: Context) -> str:
    tests = ctx[run_tests]
    return (
        f"`{' '.join([tests.command, *tests.args])}` fails. Find the cause and mend it. Do not "
        "skip, delete or weaken a test. End with one sentence on what you changed.\n\n"
        + tests.combined_output[-OUTPUT_CHARACTERS:]
    )


@flow.checkpoint(choices=["continue", "stop"])
def ask(ctx: Context) -> str:
    return f"The tests still fail after {ctx[judge].fixes} fixes. The last: {ctx[fix]}"


@flow.compute
def give_up(ctx: Context) -> None:
    raise RuntimeError(f"the tests still fail after {ctx[judge].fixes} fixes")


@flow.compute
def done(ctx: Context) -> dict[str, int]:
    return {"fixes": ctx[judge].fixes}


flow.edge(fix, run_tests, judge)
flow.switch(judge, on="$.next", cases={"done": done, "fix": fix, "ask": ask})
flow.switch(ask, on="$", cases={"continue": fix, "stop": give_up})
