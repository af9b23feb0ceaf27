"""What the benchmarks share: a cluster, acpx beside it, timing, and the figures that they give."""

import json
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
UNSYNCED, SYNCED, ACPX, RATIO = "acpq, unsynced", "acpq, synced", "acpx, unsynced", "Ratio"

_COMPARISONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge}


class Figure(NamedTuple):
    what: str
    value: float
    unit: str
    target: tuple[str, float] | None = None  # such as ("<=", 0.5)
    note: str = ""
    side: str = "Result"  # its column: whose figure it is, and whether each write was synced
    samples: tuple[float, ...] = ()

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


@contextmanager
def both_users(*up_flags, **options):
    """By side, a user of a cluster that does not sync, and one of a cluster that does."""
    with (
        bench_user(*up_flags, **options) as unsynced,
        bench_user(*up_flags, sync=True, **options) as synced,
    ):
        yield {UNSYNCED: unsynced, SYNCED: synced}


def instant_agent(user):
    """The command line of an agent that echoes the prompt at once, and logs nothing."""
    return user.agent().replace(f"--log {user.agent_log} ", "")


def undrained_agent(user):
    """The flags for the instant agent with `drain` at 0, as the best-known real agents have it."""
    agents = {"undrained": {"command": instant_agent(user), "drain": 0}}
    user.home.mkdir(mode=0o700, exist_ok=True)
    (user.home / "config.json").write_text(json.dumps({"agents": agents}))
    return "-a", "undrained"


def unknown_agent(user):
    """The flags for the instant agent as a bare command, for whose late chunks acpq waits."""
    return "--agent", instant_agent(user)


def acpx(user, *arguments, cwd=None):
    """Run acpx as this user, and give its stdout."""
    env = user.env | {"PATH": f"{tools.node().parent}:{user.env['PATH']}"}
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


def take_turns(rounds, measures):
    """The samples of each measure. They take turns, so that a change in load hits them all."""
    samples = {side: [] for side in measures}
    for _ in range(rounds):
        for side, measure in measures.items():
            samples[side].append(measure())
    return samples


def median_figure(what, samples, unit="s", target=None, **fields):
    return Figure(what, statistics.median(samples), unit, target, samples=tuple(samples), **fields)


def compared(what, samples, unit, target, ours=UNSYNCED, theirs=ACPX):
    """Each side's median, and the ratio of ours to theirs. Those to other peers are its note."""
    medians = {side: median_figure(what, each, unit, side=side) for side, each in samples.items()}
    peers = [side for side in medians if side not in (UNSYNCED, SYNCED)]
    ratios = {side: medians[ours].value / medians[side].value for side in peers}
    ratio = ratios.pop(theirs)
    note = ", ".join(f"{each:.2f}x {side.partition(',')[0]}" for side, each in ratios.items())
    return [*medians.values(), Figure(what, ratio, "x", target, note, RATIO)]


def percentile(samples, share):
    return sorted(samples)[min(int(len(samples) * share), len(samples) - 1)]


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def cluster_processes(user):
    """The local cluster's supervisor, broker and node, as psutil processes."""
    pids = user("up", "--format", "json").json["pids"]
    return {name: psutil.Process(pid) for name, pid in pids.items()}
