"""The parts of an `exec` and of a long reply, each measured by itself. Nothing syncs."""

import json
import subprocess
import sys
from functools import partial

import psutil

from benchmarks.harness import (
    acpx,
    bench_user,
    cluster_processes,
    cpu_seconds,
    instant_agent,
    median_figure,
    seconds,
    take_turns,
)
from tests.rig.user import script

# Like the command, it collects no garbage while it imports, and skips the interpreter's shutdown.
LIBRARIES = "import gc, os; gc.disable(); import asyncio, anyio.abc, msgspec, nats; os._exit(0)"


def measure(quick=False):
    rounds, chunks = (1, 100) if quick else (7, 100_000)
    with bench_user() as user:
        agent = instant_agent(user)
        agents = {"usual": {"command": agent}, "hasty": {"command": agent, "drain": 0}}
        (user.home / "config.json").write_text(json.dumps({"agents": agents}))
        measures = {
            "Python starts and exits": partial(_python, "pass"),
            "It also imports asyncio, anyio, msgspec and nats-py": partial(_python, LIBRARIES),
            "`exec`, with `drain` set to 0": partial(_exec, user, "hasty", "hello", "hello"),
            "`exec`": partial(_exec, user, "usual", "hello", "hello"),
            "acpx's `exec`": partial(_their_exec, user, agent),
        }
        take_turns(1, measures)
        samples = take_turns(rounds, measures)
        replies = [_reply_cpu_seconds(user, chunks) for _ in range(rounds)]
    for part in replies[0]:
        samples[f"{chunks:,} chunks: processor time of {part}"] = [each[part] for each in replies]
    return [median_figure(what, each) for what, each in samples.items()]


def _python(code):
    return seconds(lambda: subprocess.run([sys.executable, "-c", code], check=True))


def _exec(user, agent, prompt, reply):
    return _timed(lambda: user(agent, "--format", "quiet", "exec", prompt).stdout, reply)


def _their_exec(user, agent):
    flags = ("--agent", agent, "--format", "quiet")
    return _timed(lambda: acpx(user, *flags, "exec", "hello"), "hello")


def _timed(command, reply):
    def answer():
        assert command().strip() == reply

    return seconds(answer)


def _reply_cpu_seconds(user, chunks):
    parts = cluster_processes(user)

    def spent():
        return {
            "the agent": cpu_seconds(parts["node"].children(recursive=True)),
            "the worker and coordinator": cpu_seconds([parts["node"]]),
            "the broker": cpu_seconds([parts["broker"]]),
            "the command": sum(psutil.Process().cpu_times()[2:4]),  # our finished children
        }

    reply, before = " ".join(map(str, range(chunks))), spent()
    _exec(user, "usual", script({"say": "{n} ", "repeat": chunks}), reply)
    return {part: after - before[part] for part, after in spent().items()}
