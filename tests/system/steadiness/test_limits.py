"""The limits that are cheap to reach. `benchmarks/steadiness/limits.py` reaches them all."""

import pytest

from acpq.errors import UsageError
from acpq.util import limits
from tests.rig.user import script
from tests.system.steadiness.sized_jobs import RunFailedError, SizedJobs

pytestmark = pytest.mark.anyio


@pytest.fixture
async def jobs(user):
    async with user.client() as client:
        yield SizedJobs(user, client)


@pytest.mark.parametrize(
    ("job", "limit", "refusal", "name"),
    [
        ("depth", limits.JSON_DEPTH, UsageError, "200 levels"),
        ("subflows", limits.NESTING, RunFailedError, "50"),
        ("input", limits.OUTPUT_BYTES, UsageError, "16 MiB"),
        ("output", limits.OUTPUT_BYTES, RunFailedError, "16 MiB"),
    ],
)
async def test_a_limit_can_be_reached_but_not_passed(jobs, job, limit, refusal, name):
    await getattr(jobs, job)(limit)
    with pytest.raises(refusal, match=f"past the limit of {name}"):
        await getattr(jobs, job)(limit + 1)


async def test_a_reply_that_does_not_end_is_stopped_at_the_limit(jobs):
    steps = script({"bytes": limits.OUTPUT_BYTES + 1, "chunk": limits.MIB}, {"hang": True})
    run = await (await jobs.client.exec(steps, timeout=50, **jobs.options)).result()
    assert run.failure.code == "reply_too_large"
    assert "limit of 16 MiB" in run.error
    assert run.steps[0].reply == "x" * limits.OUTPUT_BYTES
