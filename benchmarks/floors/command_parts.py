"""The parts of an `exec` and of a long reply, each measured by itself. All is synced."""

import subprocess
import sys
import time
from functools import partial

import anyio
import psutil

from benchmarks.harness import (
    acpx,
    bench_user,
    cluster_processes,
    cpu_seconds,
    median_figure,
    seconds,
    take_turns,
    undrained_agent,
    unknown_agent,
)
from tests.rig.user import script

# Like the command, it collects no garbage while it imports, and skips the interpreter's shutdown.
LIBRARIES = """
import gc, os
gc.disable()
from acpq_cli import nats_import
nats_import.leave_out_unused_parts()
import anyio, msgspec, nats
anyio.run(anyio.sleep, 0)
os._exit(0)
"""


def measure(quick=False):
    rounds, chunks = (1, 100) if quick else (7, 100_000)
    with bench_user(sync=True) as user:
        agent = undrained_agent(user)
        measures = {
            "Python starts and exits": partial(_python, "pass"),
            "It also imports asyncio, anyio, msgspec and nats-py": partial(_python, LIBRARIES),
            "The run of an `exec`, in a client that is warm": partial(anyio.run, _run, user, agent),
            "`exec`": partial(_exec, user, agent, "hello", "hello"),
            "acpx's `exec`": partial(_their_exec, user),
        }
        take_turns(1, measures)
        samples = take_turns(rounds, measures)
        replies = [_reply_cpu_seconds(user, agent, chunks) for _ in range(rounds)]
    for part in replies[0]:
        samples[f"{chunks:,} chunks: processor time of {part}"] = [each[part] for each in replies]
    return [median_figure(what, each) for what, each in samples.items()]


def _python(code):
    return seconds(lambda: subprocess.run([sys.executable, "-c", code], check=True))


def _exec(user, agent, prompt, reply):
    return _timed(lambda: user(*agent, "--format", "quiet", "exec", prompt).stdout, reply)


async def _run(user, agent):
    options = user.options() | {"agent": agent[-1]}
    async with user.client() as client:
        began = time.perf_counter()
        (await (await client.exec("hello", **options)).wait()).check()
        return time.perf_counter() - began


def _their_exec(user):
    flags = (*unknown_agent(user), "--format", "quiet")
    return _timed(lambda: acpx(user, *flags, "exec", "hello"), "hello")


def _timed(command, reply):
    def answer():
        assert command().strip() == reply

    return seconds(answer)


def _reply_cpu_seconds(user, agent, chunks):
    parts = cluster_processes(user)

    def spent():
        return {
            "the agent": cpu_seconds(parts["node"].children(recursive=True)),
            "the worker and coordinator": cpu_seconds([parts["node"]]),
            "the broker": cpu_seconds([parts["broker"]]),
            "the command": sum(psutil.Process().cpu_times()[2:4]),  # our finished children
        }

    reply, before = " ".join(map(str, range(chunks))), spent()
    _exec(user, agent, script({"say": "{n} ", "repeat": chunks}), reply)
    return {part: after - before[part] for part, after in spent().items()}
