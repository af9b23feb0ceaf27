"""Each stated limit: a job that just fits is done whole, and a larger one is refused by name."""

from typing import NamedTuple

from acpq.util import limits
from benchmarks.harness import Figure
from benchmarks.steadiness._costs import cost_of
from tests.system.steadiness.sized_jobs import FRAME_WRAPPING

AT, MEMORY, PAST = "At the limit", "Its memory", "Refusing more"


class Limit(NamedTuple):
    what: str
    job: str
    size: int
    name: str  # as the refusal must give it
    slack: int = 0  # how far below the limit a job stays that cannot meet it exactly


# The three limits of 512 MiB are in `large_transfers`.
LIMITS = (
    Limit("Nesting of JSON", "depth", limits.JSON_DEPTH, "200"),
    Limit("Nesting of subflows", "subflows", limits.NESTING, "50"),
    Limit("A prompt", "prompt", limits.PROMPT_BYTES, "32 MiB"),
    Limit("An ACP frame", "frame", limits.FRAME_BYTES, "64 MiB", FRAME_WRAPPING),
    Limit("A reply", "reply", limits.OUTPUT_BYTES, "16 MiB"),
    Limit("A flow's input", "input", limits.OUTPUT_BYTES, "16 MiB"),
    Limit("A step's output", "output", limits.OUTPUT_BYTES, "16 MiB"),
    Limit("A flow's bundle", "bundle", limits.BUNDLE_BYTES, "32 MiB"),
    Limit("Branches in a fan-out", "branches", limits.BRANCHES, "10,000"),
    Limit("Steps in a run", "steps", limits.STEPS, "100,000"),
)


def measure(quick=False):
    for limit in LIMITS[:1] if quick else LIMITS:
        yield from figures(limit)


def figures(limit):
    at, past = cost_of(limit.job, limit.size - limit.slack), cost_of(limit.job, limit.size + 1)
    assert at.refusal is None, at.refusal
    assert f"limit of {limit.name}" in str(past.refusal), f"{limit.what}: {past.refusal}"
    what = f"{limit.what}, {limit.name}"
    yield Figure(what, at.cpu_seconds, "CPU s", side=AT)
    yield Figure(what, sum(at.megabytes.values()), "MB", side=MEMORY)
    yield Figure(what, past.cpu_seconds, "CPU s", side=PAST)
