"""A long reply, with and without watchers that are frozen or whose output nobody reads."""

import time
from functools import partial
from statistics import median

import psutil

from benchmarks.harness import (
    Figure,
    bench_user,
    cluster_processes,
    instant_agent,
    median_figure,
    take_turns,
)
from benchmarks.steadiness import _gauges as gauges
from tests.system.steadiness.stalling import HeldReply, frozen

# Past the broker's deadline for a write, and the time for which it keeps an idle reader.
STALL_SECONDS = 45


def measure(quick=False):
    rounds, chunks, stalled = (1, 1000, 2) if quick else (7, 100_000, 10)
    with bench_user() as user:
        try:
            trial = partial(seconds_of_reply, user, chunks)
            times = take_turns(rounds, {n: partial(trial, n) for n in (0, stalled)})
            memory = stall_and_catch_up(user, chunks, stalled, 0 if quick else STALL_SECONDS)
        finally:
            user.end_commands()
    ratio = median(times[stalled]) / median(times[0])
    return [
        median_figure(f"{chunks:,} chunks of 150 bytes reach a watcher", times[0]),
        median_figure(f"The same beside {stalled} that have stopped reading", times[stalled]),
        Figure("The second to the first", ratio, "x", ("<=", 1.2)),
        Figure("The largest of those that stopped", memory, "MB", ("<", 100)),
    ]


def seconds_of_reply(user, chunks, stalled):
    reply = HeldReply(user, instant_agent(user), chunks, 150)
    watchers = [reply.watcher() for _ in range(stalled)]
    with frozen(*watchers[::2]):
        began = time.monotonic()
        reply.release()
        reply.read_to_end(reply.submitter)
        took = time.monotonic() - began
        for watcher in watchers:
            watcher.kill()
    return took


def stall_and_catch_up(user, chunks, stalled, seconds):
    """Each must get the whole reply in the end. Gives the most memory that one held meanwhile."""
    parts = cluster_processes(user)
    reply = HeldReply(user, instant_agent(user), chunks, 150)
    watchers = [reply.watcher() for _ in range(stalled)]
    with frozen(*watchers[::2]):
        reply.release()
        reply.read_to_end(reply.submitter)
        time.sleep(seconds)
        memory = max(gauges.megabytes(psutil.Process(watcher.pid)) for watcher in watchers)
    for watcher in watchers:
        reply.read_to_end(watcher)
    assert cluster_processes(user) == parts
    return memory
