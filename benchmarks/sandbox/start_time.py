"""What the sandbox adds to an agent's start: working out its rules, and bubblewrap itself."""

import statistics
from functools import partial

import anyio

from benchmarks.harness import Figure, bench_user, median_figure, take_turns

MODES = ("off", "auto", "strict")
# It only tells the time, since the start of a real agent would drown a few milliseconds.
AGENT = "sh -c 'date +%s.%N >&2'"


async def milliseconds_to_start(user, mode):
    """From the moment that the worker takes the job until the agent's program runs."""
    async with user.client() as client:
        options = {"agent": AGENT, "cwd": user.cwd, "env": user.env, "permissions": "deny-all"}
        run = await (await client.exec("hi", sandbox=mode, attempts=1, **options)).result()
    (step,) = run.steps
    assert step.sandbox.startswith(mode), step
    return 1000 * (float(step.detail) - step.started_at.timestamp())


def measure(quick: bool = False) -> list[Figure]:
    with bench_user() as user:
        measures = {mode: partial(anyio.run, milliseconds_to_start, user, mode) for mode in MODES}
        samples = take_turns(2 if quick else 200, measures)
    plain = samples.pop("off")
    return [
        median_figure(
            f"Added to an agent's start by `--sandbox {mode}`",
            [confined - free for confined, free in zip(each, plain, strict=True)],
            "ms",
            ("<", 10),
            note=f"{statistics.median(plain):.0f} ms without a sandbox",
        )
        for mode, each in samples.items()
    ]
