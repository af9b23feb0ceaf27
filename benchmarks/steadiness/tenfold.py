"""A job ten times the size may cost ten times the processor time and memory, and no more."""

from acpq.util.limits import MIB
from benchmarks.harness import Figure
from benchmarks.steadiness._costs import cost_of

# A cost in proportion comes out at 10, give or take the noise; one that is quadratic nears 100.
TARGET = ("<=", 12)
FAN_OUT_TARGET = ("<=", 11)  # for the time, with a broker that syncs
# A smaller rise is the allocator's doing.
LEAST_MEGABYTES = 5

JOBS = (
    ("Bytes in a prompt", "prompt", MIB),
    ("Bytes in a tool's output", "frame", MIB),
    ("Chunks in a reply", "chunks", 10_000),
    ("Bytes in a flow's input", "input", MIB),
    ("Bytes in a step's output", "output", MIB),
    ("Files in a bundle", "files", 500),
    ("Bytes in a shipped tree", "tree", 10 * MIB),
    ("Steps in a run", "steps", 1000),
    ("Branches in a fan-out", "branches", 500),
    ("Turns in a session", "turns", 100),
    ("Bytes in a session's archive", "archive", 5 * MIB),
    ("Entries in a project's memory", "entries", 50),
)


def measure(quick=False):
    for what, job, size in [("Steps in a run", "steps", 10)] if quick else JOBS:
        is_fan_out = job == "branches"
        usual, large = costs = [cost_of(job, each, sync=is_fan_out) for each in (size, 10 * size)]
        assert usual.refusal is large.refusal is None, costs
        what = f"{what}, {size:,} to {10 * size:,}{', synced' if is_fan_out else ''}"
        less, more = (max(sum(cost.megabytes.values()), LEAST_MEGABYTES) for cost in costs)
        note = f"{large.cpu_seconds:.1f} CPU s and {more:.0f} MB"
        target = FAN_OUT_TARGET if is_fan_out else TARGET
        yield Figure(what, large.cpu_seconds / usual.cpu_seconds, "x", target, note, "Time")
        yield Figure(what, more / less, "x", TARGET, side="Memory")
