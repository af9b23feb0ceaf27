"""A flow on a real terminal."""

import pexpect

from tests.rig.user import ACPQ, COMMAND_SECONDS

FLOW = r"""
import json
from acpq import Flow

flow = Flow("tree")

@flow.compute
def items(ctx):
    return ["quick", "slow \x1b]0;title\x07[red]"]

@flow.acp
def work(ctx):
    waits = [] if ctx.item == "quick" else [{"wait_for": "go"}]
    return f"SCRIPT<<{json.dumps([{'cost': 0.25}, 'about ' + ctx.item, *waits])}>>"

@flow.compute
def join(ctx):
    print("joined")
    return len(ctx.branches)

flow.fan_out(items, over="$", to=work, join=join)
"""


def test_the_tree_shows_branches_progress_and_cost_while_they_run(user):
    user.write("flow.py", FLOW)
    terminal = pexpect.spawn(
        ACPQ[0],
        [*ACPQ[1:], "submit", "flow.py", "--agent", user.agent()],
        cwd=user.cwd,
        env=user.env | {"TERM": "xterm", "NO_COLOR": "1"},
        dimensions=(30, 160),
        encoding="utf-8",
        timeout=COMMAND_SECONDS,
    )
    with terminal:
        terminal.expect_exact("━" * 12)
        terminal.expect_exact("1/2")
        terminal.expect_exact(r"about slow \x1b]0;title\x07[red]")
        terminal.expect(r"2 steps · \d+s · \$0\.50")
        user.write("go", "")
        terminal.expect_exact("join │ joined")
        terminal.expect_exact('"join": 2')
        terminal.expect(r"completed · 4 steps · \S+ · \$0\.50")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0
