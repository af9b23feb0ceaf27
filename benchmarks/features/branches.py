"""Fan-outs: how full the slots stay, and what a branch costs among many."""

import json
import threading
from statistics import median

from benchmarks.harness import (
    Figure,
    bench_user,
    cluster_processes,
    instant_agent,
    median_figure,
)

FLOW = """
from acpq import Flow

flow = Flow("branches")

@flow.compute
def items(ctx):
    return list(range(ctx.input["count"]))

@flow.{kind}
def branch(ctx):
    return {returned}

@flow.compute
def join(ctx):
    return len(ctx.branches)

flow.fan_out(items, over="$", to=branch, join=join)
"""
ONE_SECOND = """'SCRIPT<<[{"sleep": 1}, "done"]>>'"""
SLOTS = 20


def measure(quick=False):
    return [*slot_figures(quick), *scale_figures(quick)]


def slot_figures(quick):
    count = SLOTS if quick else 100
    with bench_user("--slots", SLOTS) as user:
        user.write("flow.py", FLOW.format(kind="acp", returned=ONE_SECOND))
        fan_out(user, 1)  # Starts the agent and a flow host.
        times = [fan_out(user, count) for _ in range(1 if quick else 3)]
    return [
        median_figure(f"{count} one-second agent turns on {SLOTS} slots", times),
        Figure("That to the ideal", median(times) / (count / SLOTS), "x", ("<=", 1.25)),
    ]


def scale_figures(quick):
    few, many = (10, 100) if quick else (1000, 10_000)
    with bench_user() as user:
        user.write("flow.py", FLOW.format(kind="compute", returned="ctx.item"))
        fan_out(user, 10)
        among_few = median(fan_out(user, few) / few for _ in range(3))
        node, peak, done = cluster_processes(user)["node"], 0, threading.Event()

        def sample():
            nonlocal peak
            while not done.wait(0.05):
                peak = max(peak, node.memory_info().rss)

        threading.Thread(target=sample, daemon=True).start()
        among_many = fan_out(user, many) / many
        done.set()
    return [
        Figure(f"A compute branch among {few:,}", among_few * 1000, "ms", note="median of 3 runs"),
        Figure(f"A compute branch among {many:,}", among_many * 1000, "ms", note="1 run"),
        Figure("The second to the first", among_many / among_few, "x", ("<=", 1.5)),
        Figure("Peak memory of coordinator and worker together", peak / 1e6, "MB", ("<", 300)),
    ]


def fan_out(user, count):
    """The seconds from the run's acceptance to its end."""
    flags = ("--agent", instant_agent(user), "--format", "events")
    ran = user("submit", "flow.py", *flags, "--input-json", json.dumps({"count": count}))
    events = ran.json_lines
    assert events[-2]["data"]["output"] == count
    return events[-1]["time"] - events[0]["time"]
