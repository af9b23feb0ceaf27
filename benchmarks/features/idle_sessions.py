"""The memory that idle sessions take."""

import anyio
import psutil

from benchmarks.harness import Figure, bench_user, instant_agent
from tests.rig.waiting import processes_of

MB = 1e6


def measure(quick=False):
    count = 5 if quick else 100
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
