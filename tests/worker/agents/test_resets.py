"""Reading an agent's words about its limit."""

from datetime import datetime
from types import SimpleNamespace

import pytest

from acpq.wire.outcomes import Failure
from acpq_worker.agents.logins import next_limit
from acpq_worker.agents.resets import lacks_credits, named_reset, reported_reset

NOW = datetime.fromisoformat("2026-12-31T01:00:20Z").timestamp()


@pytest.mark.parametrize(
    ("said", "reset"),
    [
        ("You've hit your limit · resets 7:04am (UTC)", "2026-12-31T07:04Z"),
        ("limit reached ∙ resets 12am (Europe/Berlin)", "2026-12-31T23:00Z"),
        ("weekly limit · resets Jan 3, 5pm (America/New_York)", "2027-01-03T22:00Z"),
        ("Claude AI usage limit reached|1798700400", "2026-12-31T07:00Z"),
        ("purchase more credits or try again at 6:56 AM.", "2026-12-31T21:56Z"),
        ("try again at Jan 2nd, 2027 6:56 PM.", "2027-01-02T09:56Z"),
        ("try again in 2 days 3 hours 5 minutes.", "2027-01-02T04:05:20Z"),
        ("Your quota will reset after 1h2m3s.", "2026-12-31T02:02:23Z"),
        ("Please retry in 34.5s", "2026-12-31T01:00:54.5Z"),
        ("Please try again in 250ms", "2026-12-31T01:00:20.25Z"),
        ("resets at 2026-12-31T03:00:00Z", "2026-12-31T03:00Z"),
        ("resets 1:00am (UTC)", "2026-12-31T01:00Z"),  # rounded down, and not tomorrow's
        ("resets 12:10am (UTC)", "2027-01-01T00:10Z"),
        ("resets 3pm (No/Such_Zone)", "2026-12-31T06:00Z"),
        ("429 Too Many Requests; wait for its limit to reset, or raise it", None),
        ("retry 3 times", None),
        ("resets 31:99", None),
        ("resets Feb 31, 1pm", None),
        ("try again in 999999 days", None),
    ],
)
def test_the_reset_is_read_in_the_zone_that_is_named_or_else_the_agents(said, reset):
    expected = reset and datetime.fromisoformat(reset).timestamp()
    assert named_reset(said, NOW, "Asia/Tokyo") == expected


def test_only_a_limit_that_claude_has_reached_gives_the_reset():
    def update(status, reset=NOW + 60):
        return {"_meta": {"_claude/rateLimit": {"status": status, "resetsAt": reset}}}

    assert reported_reset(update("rejected"), NOW) == NOW + 60
    assert reported_reset(update("allowed_warning"), NOW) is None
    assert reported_reset(update("rejected", "soon"), NOW) is None


def test_a_lack_of_credits_is_told_from_a_rate_limit():
    assert lacks_credits("Your credit balance is too low")
    assert lacks_credits("Your workspace is out of credits")
    assert lacks_credits("You hit your spend cap")
    assert not lacks_credits("429 rate limit exceeded")


def limit_after(said, earlier=None, resets_at=None):
    node, options = SimpleNamespace(name="ask"), SimpleNamespace(backoff=None)
    job = SimpleNamespace(run="run", node=node, graph="main", options=options)
    attempt = SimpleNamespace(job=job, resets_at=resets_at)
    return next_limit(attempt, "coder", "the worker w", Failure("quota", said), earlier, NOW, None)


def test_without_a_reset_the_wait_doubles_up_to_an_hour():
    limit, minutes = None, []
    for _ in range(8):
        limit = limit_after("429", limit)
        minutes.append((limit.until - NOW) / 60)
    assert minutes == [1, 2, 4, 8, 16, 32, 60, 60]


def test_a_reset_comes_before_the_back_off_and_before_talk_of_credits():
    assert limit_after("429", resets_at=NOW + 7).until == NOW + 7
    limit = limit_after("purchase more credits or try again in 2h")
    assert (limit.reason, limit.until, limit.approval) == ("limit", NOW + 7200, None)
    assert limit_after("more credits, or try again at 1:00 AM UTC").until == NOW + 60
    asked = limit_after("out of credits")
    assert (asked.reason, asked.approval[:5]) == ("credits", "run-l")
    assert limit_after("out of credits", asked).approval == asked.approval
