"""Clients that start runs and follow them, and log only what they were told."""

import json
import random
from pathlib import Path

import anyio

from acpq.errors import AcpqError
from tests.rig.user import script

CLIENTS = 3
SESSIONS = 3
CHUNKS = 4
_ATTEMPTS = 30  # more than the faults can use up
_RELAY = Path(__file__).with_name("relay.py")


def steps(pause):
    return [{"say": "{n} ", "repeat": CHUNKS, "delay": pause / CHUNKS}]


class Workload:
    def __init__(self, user, log, seed):
        self._user, self._log = user, log
        self._random = random.Random(f"work {seed}")
        self._options = user.options() | {"attempts": _ATTEMPTS}
        self._runs = []
        self._sessions = [anyio.Lock() for _ in range(SESSIONS)]
        self.all_accepted = anyio.Event()

    async def start_runs(self, clients, count, seconds):
        """Start that many, spread over that time, and follow each to its end."""
        # Faults in a row hold a session up for longer than the usual 16 turns take to arrive.
        self._user.write(".acpqrc.json", json.dumps({"queueMaxDepth": count}))
        async with anyio.create_task_group() as following:
            async with anyio.create_task_group() as starting:
                for number in range(count):
                    kind = self._random.choices(("exec", "once", "flow", "turn"), (4, 2, 2, 2))[0]
                    choice = (kind, self._random.choice(clients), self._random.randrange(SESSIONS))
                    pause = self._random.uniform(0.1, 1 if kind == "turn" else 3)
                    starting.start_soon(self._start, following, f"t{number}", pause, *choice)
                    await anyio.sleep(seconds / count)
            self.all_accepted.set()

    async def run_loop(self, client, interval, *, task_status):
        """Have a loop tick until the last of the other runs is accepted."""
        schedule = {
            "cron": f"*/{interval} * * * * *",
            "overlap": "allow",
            "max_failures": 0,
            "detach": True,
        }
        loop = await client.loop(flow=_RELAY, input=steps(0.2), **schedule, **self._options)
        task_status.started()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._end_loop, loop)
            async for event in loop.events():
                if event.type == "tick_started":
                    self._write("tick", run=event.data["runId"], due=event.data["due"])
                    tasks.start_soon(self._follow_tick, loop, event.data["runId"])
                else:
                    self._write(event.type, run=loop.loop_id, time=event.time, data=event.data)

    async def read_again(self, client):
        """What a reader that comes afterwards is told."""
        for run in self._runs:
            handle = await client.run(run)
            await self._read(handle, "replay", follow=False)

    async def _end_loop(self, loop):
        await self.all_accepted.wait()
        await loop.pause()
        while (await loop.show()).under_way:
            await anyio.sleep(0.5)
        await loop.cancel()

    async def _start(self, following, tag, pause, kind, client, session):
        prompt, options = f"TAG<{tag}> {script(*steps(pause))}", self._options
        try:
            if kind == "turn":
                async with self._sessions[session]:
                    handle = await client.session(prompt, name=f"s{session}", **options)
                    self._accept(handle, kind, tag, session)
            else:
                if kind == "flow":
                    handle = await client.submit(_RELAY, steps(pause / 2), **options)
                else:
                    attempts = 1 if kind == "once" else _ATTEMPTS
                    handle = await client.exec(prompt, **options | {"attempts": attempts})
                self._accept(handle, kind, tag)
            following.start_soon(self._read, handle, "live")
        except AcpqError as error:
            self._write("error", run=tag, message=str(error))

    async def _follow_tick(self, loop, run):
        handle = await loop.run(run)
        self._accept(handle, "flow", None)
        await self._read(handle, "live")

    def _accept(self, handle, kind, tag, session=None):
        self._runs.append(handle.run_id)
        self._write("accepted", run=handle.run_id, kind=kind, tag=tag, session=session)

    async def _read(self, handle, reader, follow=True):
        told = {"run": handle.run_id, "reader": reader}
        try:
            async for e in handle.events(follow=follow):
                where = {"cursor": e.cursor, "node": e.node, "attempt": e.attempt}
                self._write("event", **told, **where, type=e.type, time=e.time, data=e.data)
            run = await handle.show()
            self._write("final", **told, status=run.status, outputs=run.outputs)
        except AcpqError as error:
            self._write("error", run=handle.run_id, message=str(error))

    def _write(self, event, **fields):
        with self._log.open("a") as log:
            log.write(json.dumps({"event": event, **fields}) + "\n")
