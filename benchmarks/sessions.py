"""A prompt in a warm session beside acpx, and the memory that idle sessions take."""

from statistics import median

import anyio
import psutil

from benchmarks.harness import Figure, acpx, bench_user, in_turn, instant_agent, median_figure
from tests.rig.waiting import processes_of

MB = 1e6


def measure(quick=False):
    return [*warm_prompt(2 if quick else 15), *idle_sessions(5 if quick else 100)]


def warm_prompt(rounds):
    with bench_user() as user:
        flags = ("--agent", instant_agent(user), "--format", "quiet")
        tools = (user, lambda *arguments: acpx(user, *arguments))
        try:
            for run in tools:
                run(*flags, "sessions", "new")
                run(*flags, "warm up")
            prompts = [lambda run=run: run(*flags, "say this") for run in tools]
            ours, theirs = in_turn(rounds, *prompts)
        finally:
            acpx(user, *flags, "sessions", "close")
    return [
        median_figure("A prompt in a warm session, acpq", ours),
        median_figure("A prompt in a warm session, acpx", theirs),
        Figure(
            "A prompt in a warm session, of acpx's", median(ours) / median(theirs), "x", ("<=", 0.5)
        ),
    ]


def idle_sessions(count):
    with bench_user() as user:
        options = user.options() | {"agent": instant_agent(user), "ttl": 0}

        async def open_sessions(numbers):
            async with user.client() as client:
                for number in numbers:
                    turn = await client.session("say this", name=str(number), **options)
                    (await turn.wait()).check()
                return await client.sessions.list(everyone=True)

        anyio.run(open_sessions, [0])  # What the first turn loads is not a cost of each session.
        before = _memory_beside_agents(user)
        sessions = anyio.run(open_sessions, range(1, count + 1))
        after = _memory_beside_agents(user)
        assert sum(session.pid is not None for session in sessions) == count + 1
    note = f"{count} sessions, each open in its agent after a turn"
    return [
        Figure(
            "Memory for each idle session", (after - before) / count / MB, "MB", ("<=", 2), note
        ),
        Figure("Memory of the whole cluster with them", after / MB, "MB", note="resident"),
    ]


def _memory_beside_agents(user):
    """The broker, the supervisor, the coordinator and worker, and every guardian."""

    def is_agent(process: psutil.Process):
        return "acpq.testing.agent" in process.cmdline()

    return sum(p.memory_info().rss for p in processes_of(user.home) if not is_agent(p))
