"""Where the time of a step and of a queued prompt goes. All is synced."""

import time
from contextlib import asynccontextmanager
from functools import partial

import anyio

from acpq.bus.layout import EVENTS, STREAMS
from acpq.client.client import reader_of
from benchmarks.flows import AGENT_FLOW, COMPUTE_FLOW
from benchmarks.harness import (
    Figure,
    bench_user,
    cluster_processes,
    cpu_seconds,
    undrained_agent,
)
from benchmarks.steadiness import _gauges as gauges
from benchmarks.steadiness.backlog import SLOTS, fill_slots

WRITES = "Writes"


def measure(quick=False):
    with bench_user("--slots", SLOTS, sync=True) as user:
        return anyio.run(_figures, user, 10 if quick else 1000)


async def _figures(user, count):
    parts, figures = cluster_processes(user), []
    options = user.options() | {"agent": undrained_agent(user)[-1]}
    computing, asking = user.write("compute.py", COMPUTE_FLOW), user.write("ask.py", AGENT_FLOW)
    async with user.client() as client:
        js = reader_of(client).store.js
        measured = partial(_measured, figures, parts, js)

        async def run(flow, steps):
            # The flow's `end` is a step too.
            handle = await client.submit(flow, {"steps": steps - 1}, **options)
            ended = await handle.wait()
            assert (ended.status, ended.step_count) == ("completed", steps)

        for flow in (computing, asking):
            await run(flow, 3)
        async with measured("A bare write", count):
            for _ in range(count):
                await js.append(EVENTS, "floor", b"{}")
        async with measured("A compute step, in one flow", 3 * count):
            await run(computing, 3 * count)
        async with (
            measured("A compute step, in many flows of 10", 3 * count),
            anyio.create_task_group() as flows,
        ):
            for _ in range(3 * count // 10):
                flows.start_soon(run, computing, 10)
        async with measured("An agent's step", count):
            await run(asking, count)
        gate = await fill_slots(user, client, options)
        handles = [await client.exec("hello", **options) for _ in range(count)]
        async with measured("A queued prompt", count):
            gate.touch()
            for handle in reversed(handles[-SLOTS:]):
                await handle.wait()
        for handle in handles:
            assert (await handle.result()).text == "hello"
    return figures


@asynccontextmanager
async def _measured(figures, parts, js, what, count):
    """Adds a row: the milliseconds and the writes for each of `count` pieces of work."""

    async def readings():
        seconds = {
            "Time": time.perf_counter(),
            "Worker and coordinator": cpu_seconds([parts["node"]]),
            "Broker": cpu_seconds([parts["broker"]]),
            "Agent and flow code": gauges.cpu_seconds(*parts["node"].children(recursive=True)),
            "Client": time.process_time(),
        }
        writes = sum([(await js.state(stream))["last_seq"] for stream in STREAMS])
        return {side: 1000 * each for side, each in seconds.items()} | {WRITES: writes}

    before = await readings()
    yield
    for side, after in (await readings()).items():
        each = round((after - before[side]) / count, 2)
        figures.append(Figure(what, each, "" if side == WRITES else "ms", side=side))
