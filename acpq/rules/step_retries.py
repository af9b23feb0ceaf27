"""Whether a step's `retry=` tries a failed attempt again, and how soon."""

from acpq.wire.graph import RetryRule
from acpq.wire.jobs import JobResult

# Waiting mends none of these.
_LASTING_FAILURES = ("context_full", "files_lost", "final", "sandbox")
# A step may wait for hours for its own service. A broken set-up command must fail sooner.
_SETUP_ATTEMPTS = 3


def retry_delay(retry: RetryRule, failed_before: int, result: JobResult) -> float | None:
    """None if the step has failed for good."""
    code = result.failure.code if result.failure else None
    has_failed_setup = result.setup is not None and result.setup.outcome != "ok"
    attempts = min(retry.attempts, _SETUP_ATTEMPTS) if has_failed_setup else retry.attempts
    if failed_before + 1 >= attempts or code in _LASTING_FAILURES:
        return None
    if retry.codes and code not in retry.codes:
        return None
    return min(retry.backoff * 2.0 ** min(failed_before, 60), retry.max_backoff)
