"""The table of a branch's moves."""

from acpq.wire.runs import AtCheckpoint, BranchMoved, Done, StepState, Working
from acpq_coordinator.runs.lifecycle import is_allowed
from acpq_coordinator.runs.state import BranchState


def test_a_branch_with_a_job_waits_for_its_result_and_one_that_is_done_stays_so():
    def may_go(start, end):
        branch = BranchState("", "main", None, None, "null", None, is_fresh=True, at=start)
        return is_allowed({"": branch}, BranchMoved("", end))

    working = Working(StepState("build", 0), "job", "queue")
    assert may_go(AtCheckpoint(StepState("build", 0)), working)
    assert not may_go(working, Done("ok"))
    assert not may_go(Done("ok"), working)
    assert not may_go(Done("failed"), Done("ok"))
