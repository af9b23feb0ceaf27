"""The table of a branch's moves, and its picture in the manual."""

from pathlib import Path

from acpq.wire.runs import AtCheckpoint, BranchMoved, Done, StepState, Working
from acpq_coordinator.runs.lifecycle import MOVES, Between, is_allowed
from acpq_coordinator.runs.state import BranchState

PAGE = Path(__file__).parents[3] / "docs/internals/architecture.md"


def test_the_manual_draws_the_table():
    def name(position):
        return "Between" if position is Between else position.__name__

    arrows = [f"{name(start)} --> {name(end)}: {why}" for (start, end), why in MOVES.items()]
    lines = ["stateDiagram-v2", "direction LR", "[*] --> Between", *arrows, "Done --> [*]"]
    drawing = "\n    ".join(lines)
    assert f"```mermaid\n{drawing}\n```" in PAGE.read_text(), f"draw it so:\n{drawing}"


def test_a_branch_with_a_job_waits_for_its_result_and_one_that_is_done_stays_so():
    def may_go(start, end):
        branch = BranchState("", "main", None, None, "null", None, is_fresh=True, at=start)
        return is_allowed({"": branch}, BranchMoved("", end))

    working = Working(StepState("build", 0), "job", "queue")
    assert may_go(AtCheckpoint(StepState("build", 0)), working)
    assert not may_go(working, Done("ok"))
    assert not may_go(Done("ok"), working)
    assert not may_go(Done("failed"), Done("ok"))
