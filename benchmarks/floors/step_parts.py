"""What an agent's step and a queued prompt cost in writes and in processor time. All is synced."""

import time

import anyio

from acpq.bus.layout import EVENTS, STREAMS
from acpq.client.client import reader_of
from benchmarks.flows import AGENT_FLOW
from benchmarks.harness import (
    Figure,
    bench_user,
    cluster_processes,
    cpu_seconds,
    median_figure,
    undrained_agent,
)


def measure(quick=False):
    with bench_user("--slots", 8, sync=True) as user:
        return anyio.run(_figures, user, 3 if quick else 400)


async def _figures(user, count):
    parts, flow = cluster_processes(user), user.write("count.py", AGENT_FLOW)
    options = user.options() | {"agent": undrained_agent(user)[-1]}
    async with user.client() as client:
        js = reader_of(client).store.js

        async def steps(count):
            run = await (await client.submit(flow, {"steps": count}, **options)).result()
            assert run.outputs["end"]["n"] == count, run.error

        async def prompts(count):
            handles = [await client.exec("hello", **options) for _ in range(count)]
            for handle in handles:
                assert (await handle.result()).text == "hello"

        async def spent():
            """Processor times in milliseconds, by process, and the number of writes."""
            acpq = [parts["node"], *parts["node"].children(recursive=True)]
            times = [1000 * cpu_seconds(each) for each in (acpq, [parts["broker"]])]
            return *times, sum([(await js.state(stream))["last_seq"] for stream in STREAMS])

        figures = []
        for what, work in (("An agent's step in a flow", steps), ("A prompt", prompts)):
            await work(2)
            before = await spent()
            await work(count)
            node, broker, writes = (
                (b - a) / count for a, b in zip(before, await spent(), strict=True)
            )
            note = f"{writes:.1f} writes; the broker's share is {broker:.1f} ms"
            figures.append(Figure(f"{what}: processor time", node + broker, "ms", note=note))

        samples = []
        for _ in range(count):
            began = time.perf_counter()
            await js.append(EVENTS, "floor", b"{}")
            samples.append(1000 * (time.perf_counter() - began))
    return [median_figure("One synced write, with nothing else under way", samples, "ms"), *figures]
