"""What a role loop adds to its agent's time in each iteration, early in a run and late."""

from itertools import pairwise
from statistics import median

from benchmarks.harness import Figure, bench_user, median_figure
from tests.acpq.presets.cast import cast, commit_all, emit

_WINDOW = 10


def measure(quick=False):
    with bench_user(sync=True) as user:
        added = added_milliseconds(user, 6 if quick else 101)
    early, late = added[:_WINDOW], added[-_WINDOW:]
    what, fields = "Added to a role's turn", {"target": ("<", 200), "note": "synced"}
    return [
        median_figure(f"{what}, iterations 1 to 10", early, "ms", **fields),
        median_figure(f"{what}, iterations 91 to 100", late, "ms", **fields),
        Figure("Late iterations to early ones", median(late) / median(early), "x", ("<=", 1.2)),
    ]


def added_milliseconds(user, iterations):
    """By the agent's own log: from the end of each turn to the start of the next."""
    commit_all(user)

    def turns(event):
        return [[f"Turn {n}.\n" + "A line.\n" * 250, emit(event)] for n in range(iterations)]

    parts = {"planner": turns("tasks.ready"), "builder": turns("build.blocked")}
    flags = ("--agent", cast(user, **parts)["agent"], "--approve-all", "--format", "quiet")
    limits = ("-i", iterations, "--set", "review.enabled=false")
    assert "reached its limit" in user("run", "autocode", "x", *flags, *limits, code=1).error
    spans = zip(user.agent_events("turn_start"), user.agent_events("turn_end"), strict=True)
    return [(start["time"] - end["time"]) * 1000 for (_, end), (start, _) in pairwise(spans)]
