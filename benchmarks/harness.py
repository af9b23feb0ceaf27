"""What the benchmarks share: a cluster, acpx beside it, timing, and the figures that they give."""

import operator
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.rig import tools
from tests.rig.brokers import broker_binary
from tests.rig.cluster import local_cluster
from tests.rig.user import User

BROKER = "2.15.1"

_COMPARISONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge}


class Figure(NamedTuple):
    what: str
    value: float
    unit: str
    target: tuple[str, float] | None = None  # such as ("<=", 0.5)
    note: str = ""

    @property
    def is_met(self):
        return self.target is None or _COMPARISONS[self.target[0]](self.value, self.target[1])


@contextmanager
def bench_user(*up_flags, sync=False, start=True, **settings):
    """A user whose local cluster is up. The broker syncs each write only with `sync`."""
    with tempfile.TemporaryDirectory(prefix="acpq-bench-") as name:
        directory = Path(name)
        binary = broker_binary(BROKER)
        with local_cluster(directory, binary, ACPQ_SYNC=str(int(sync)), **settings) as env:
            user = User(env, directory)
            if start:
                user("up", *up_flags)
            yield user


def instant_agent(user):
    """The command line of an agent that echoes the prompt at once, and logs nothing."""
    return user.agent().replace(f"--log {user.agent_log} ", "")


def acpx(user, *arguments, cwd=None):
    """Run acpx as this user, and give its stdout."""
    env = {name: value for name, value in user.env.items() if not name.startswith("ACPQ_")}
    env["PATH"] = f"{tools.node().parent}:{env['PATH']}"
    argv = [*tools.acpx(), *map(str, arguments)]
    done = subprocess.run(
        argv, cwd=cwd or user.cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def in_turn(rounds, *actions):
    """Each action's times. They take turns, so that a change in the machine's load hits all."""
    times = [[seconds(action) for action in actions] for _ in range(rounds)]
    return [list(column) for column in zip(*times, strict=True)]


def median_figure(what, samples, unit="s", target=None):
    spread = f"{min(samples):.3g} to {max(samples):.3g} in {len(samples)} runs"
    return Figure(what, statistics.median(samples), unit, target, spread)


def percentile(samples, share):
    return sorted(samples)[min(int(len(samples) * share), len(samples) - 1)]


def cluster_processes(user):
    """The local cluster's supervisor, broker and node, as psutil processes."""
    pids = user("up", "--format", "json").json["pids"]
    return {name: psutil.Process(pid) for name, pid in pids.items()}
