"""What one job costs a fresh cluster and its client, under a cap on time and memory."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio
import psutil

from acpq.errors import AcpqError
from benchmarks.harness import bench_user, cluster_processes
from benchmarks.steadiness import _gauges as gauges
from tests.system.steadiness.sized_jobs import SizedJobs


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: dict[str, float]  # how far the peak of each process lay above its start
    refusal: str | None
    git_megabytes: float  # the most that git had allocated, in samples


def cost_of(job, size, *, sync=False, most_seconds=600, most_megabytes=4000):
    """Past a cap it raises. `job` names a method of SizedJobs."""
    # A client of its own, as memory that an earlier job has freed would hide this one's.
    fresh = multiprocessing.get_context("spawn")
    with bench_user(sync=sync) as user, ProcessPoolExecutor(1, fresh) as client:
        return client.submit(
            anyio.run, _cost_of, user, job, size, most_seconds, most_megabytes
        ).result()


async def _cost_of(user, job, size, most_seconds, most_megabytes):
    parts = cluster_processes(user)
    supervisor = parts.pop("supervisor")
    parts["client"] = psutil.Process()

    def everyone():
        return [parts["client"], supervisor, *supervisor.children(recursive=True)]

    async def cap_memory():
        while (used := gauges.megabytes(*everyone())) < most_megabytes:
            await anyio.sleep(0.5)
        raise MemoryError(f"{job} of {size:,} took {used:,.0f} MB")

    git_samples = [0.0]

    async def sample_git():
        while True:
            git_samples.append(
                sum(map(_allocated_by_git, _children(parts["client"], parts["node"])))
            )
            await anyio.sleep(0.05)

    async with user.client() as client, anyio.create_task_group() as tasks:
        jobs, refusal = SizedJobs(user, client), None
        await jobs.reply(10)  # What the first job loads is no cost of its size.
        tasks.start_soon(cap_memory)
        tasks.start_soon(sample_git)
        before = {name: _reset_peak(process) for name, process in parts.items()}
        began, cpu_before = time.monotonic(), gauges.cpu_seconds(*everyone())
        try:
            with anyio.fail_after(most_seconds):
                await getattr(jobs, job)(size)
        except AcpqError as error:
            refusal = str(error)
        seconds, cpu = time.monotonic() - began, gauges.cpu_seconds(*everyone()) - cpu_before
        peaks = {name: _peak(process) - before[name] for name, process in parts.items()}
        await jobs.reply(10)  # The cluster has come to no harm.
        tasks.cancel_scope.cancel()
    return Cost(seconds, cpu, peaks, refusal, max(git_samples))


def _children(*processes):
    """The ids of their children, and so on down. psutil would read every process of the machine."""
    found, waiting = [], [process.pid for process in processes]
    while waiting:
        with suppress(OSError):  # It has just ended.
            for path in Path(f"/proc/{waiting.pop()}/task").glob("*/children"):
                found += (children := path.read_text().split())
                waiting += children
    return found


def _allocated_by_git(pid):
    """Git maps the files that it reads. Those pages are the system's cache, and are not counted."""
    with suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text()
        if status.startswith("Name:\tgit\n") and (found := re.search(r"RssAnon:\s*(\d+)", status)):
            return int(found[1]) * 1024 / gauges.MB
    return 0


def _reset_peak(process):
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    return _peak(process)


def _peak(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / gauges.MB
