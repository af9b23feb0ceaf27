"""What the local cluster takes once it has done a prompt and its agent has gone."""

import time
from contextlib import suppress

import psutil

from benchmarks.harness import UNSYNCED, Figure, both_users, cpu_seconds, instant_agent
from tests.rig.waiting import processes_of, wait_until


def measure(quick=False):
    seconds = 1 if quick else 20
    with both_users() as users:
        clusters = {side: _used_once(user) for side, user in users.items()}
        before = {side: cpu_seconds(processes) for side, processes in clusters.items()}
        time.sleep(seconds)
        for side, processes in clusters.items():
            is_judged = side == UNSYNCED
            memory = sum(process.memory_info().rss for process in processes) / 1e6
            share = 100 * (cpu_seconds(processes) - before[side]) / seconds
            what = "The idle local cluster, resident memory"
            yield Figure(what, memory, "MB", ("<", 150) if is_judged else None, side=side)
            what = f"The idle local cluster, share of a core over {seconds} s"
            yield Figure(what, share, "%", ("<", 1) if is_judged else None, side=side)


def _used_once(user):
    """Every process that stays."""
    flags = ("--agent", instant_agent(user), "--ttl", 1, "--format", "quiet")
    assert user(*flags, "exec", "hello").stdout.strip() == "hello"
    wait_until(lambda: not any(map(_is_agent, processes_of(user.home))), "the agent's end")
    time.sleep(1)  # Its guardian follows it.
    return processes_of(user.home)


def _is_agent(process):
    with suppress(psutil.NoSuchProcess):
        return "acpq.testing.agent" in process.cmdline()
