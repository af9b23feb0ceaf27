from acpq.rules.step_retries import retry_delay
from acpq.wire.graph import RetryRule
from acpq.wire.jobs import JobResult, SetupResult
from acpq.wire.outcomes import Failure


def delays(code, setup=None):
    result = JobResult("job", "", "failed", failure=Failure(code, "why"), setup=setup)
    return [retry_delay(RetryRule(5, 2, 10), failed, result) for failed in range(5)]


def test_a_patient_step_does_not_wait_long_for_a_broken_set_up_or_sandbox():
    assert (
        delays("setup")
        == delays("callback", SetupResult("make", "ok", 0, 1))
        == [2, 4, 8, 10, None]
    )
    assert delays("setup", SetupResult("make", "failed", 0, 1)) == [2, 4, None, None, None]
    assert delays("sandbox") == delays("final") == [None] * 5
