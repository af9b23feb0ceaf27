"""Whether a step costs more late in a long run."""

import json
from statistics import median

from benchmarks.flows import COMPUTE_FLOW
from benchmarks.harness import SYNCED, UNSYNCED, Figure, bench_user

# Steps may be journalled several at a time, so one step's time is taken from this many.
SPAN = 64


def measure(quick=False):
    early, late = (35, 40) if quick else (100, 10_000)
    for side in (UNSYNCED, SYNCED):
        with bench_user(sync=side == SYNCED) as user:
            _step_ends(user, early)  # A new cluster's first steps are slow, which would flatter.
            ends = _step_ends(user, late + early)
        first, last = (_milliseconds(ends[step - early : step + early]) for step in (early, late))
        target = ("<=", 1.2) if side == UNSYNCED else None
        yield Figure(f"Step {early:,} of a flow", first, "ms", side=side)
        yield Figure(f"Step {late:,} against step {early:,}", last / first, "x", target, side=side)


def _step_ends(user, steps):
    given = ("--input-json", json.dumps({"steps": steps}), "--format", "events")
    running = user.start("submit", user.write("count.py", COMPUTE_FLOW), *given)
    said, complaint = running.communicate()
    assert running.returncode == 0, complaint
    ends = [e for e in map(json.loads, said.splitlines()) if e["type"] == "step_finished"]
    assert [end["data"]["output"]["n"] for end in ends] == [*range(1, steps + 1), steps]
    return [end["time"] for end in ends]


def _milliseconds(ends):
    return 1000 * median((b - a) / SPAN for a, b in zip(ends, ends[SPAN:], strict=False))
