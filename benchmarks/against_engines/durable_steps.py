"""Steps that do nothing but count, each one stored: in one long flow, and in many short ones."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import anyio

from benchmarks.flows import COMPUTE_FLOW
from benchmarks.harness import RATIO, SYNCED, Figure, both_users, compared, take_turns
from tests.rig import tools
from tests.rig.namespace import isolated

TEMPORAL, DBOS, LANGGRAPH = "Temporal, synced", "DBOS, synced", "LangGraph, synced"
# As it comes, Temporal looks for new tasks 20 times a second, which holds one flow to 10 steps.
TUNED = "Tuned Temporal, synced"
_TUNING = ("history.transferProcessorMaxPollRPS=10000", "system.enableActivityEagerExecution=true")
# How many times a peer's rate ours must be: in the long flow, and in the short ones.
_TARGETS = ({TEMPORAL: 5, LANGGRAPH: 1.2}, {TEMPORAL: 2, LANGGRAPH: 1.5})
_ROOT = Path(__file__).parents[2]
_NO_TELEMETRY = {"TEMPORAL_VERSION_CHECK_DISABLED": "1", "LANGSMITH_TRACING": "false"}


def measure(quick=False):
    shapes, rounds = ([(1, 5), (3, 2)], 1) if quick else ([(1, 300), (50, 10)], 3)
    server = tools.install("temporal") / "temporal"
    with both_users() as users:
        sides = {side: partial(anyio.run, our_rates, user, shapes) for side, user in users.items()}
        sides[TEMPORAL] = partial(_their_rates, "temporal", shapes, server)
        sides[TUNED] = partial(_their_rates, "temporal", shapes, server, *_TUNING)
        sides[DBOS] = partial(_their_rates, "dbos", shapes)
        sides[LANGGRAPH] = partial(_their_rates, "langgraph", shapes)
        samples = take_turns(rounds, sides)
    for place, ((flows, steps), targets) in enumerate(zip(shapes, _TARGETS, strict=True)):
        what = f"{flows} flows of {steps} steps" if flows > 1 else f"One flow of {steps} steps"
        rates = {side: [each[place] for each in taken] for side, taken in samples.items()}
        yield from compared(what, rates, "/s", (">=", targets[TEMPORAL]), SYNCED, TEMPORAL)
        ratio = statistics.median(rates[SYNCED]) / statistics.median(rates[LANGGRAPH])
        yield Figure(f"{what}, to LangGraph", ratio, "x", (">=", targets[LANGGRAPH]), side=RATIO)


async def our_rates(user, shapes):
    """Timed as the peers are: in a client that is warm, from the first start to the last result."""
    flow = user.write("count.py", COMPUTE_FLOW)

    async def rate(flows, steps):
        handles = []

        async def count():
            # The flow's `end` is a step too.
            handle = await client.submit(flow, {"steps": steps - 1}, **user.options())
            (await handle.wait()).check()
            handles.append(handle)

        started = time.perf_counter()
        async with anyio.create_task_group() as tasks:
            for _ in range(flows):
                tasks.start_soon(count)
        took = time.perf_counter() - started
        for handle in handles:
            stored = [step.output["n"] for step in (await handle.show()).steps]
            assert stored == [*range(1, steps), steps - 1], stored
        return flows * steps / took

    async with user.client() as client:
        await rate(3, 3)
        return [await rate(*shape) for shape in shapes]


def _their_rates(engine, shapes, *arguments):
    python = tools.install("engines") / "python"
    argv = [python, "-m", f"{__package__}.peers.on_{engine}", json.dumps(shapes), *arguments]
    with tempfile.TemporaryDirectory(prefix="acpq-bench-") as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "PYTHONPATH": str(_ROOT), **_NO_TELEMETRY}
        done = subprocess.run(isolated(argv), cwd=home, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])
