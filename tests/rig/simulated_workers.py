"""Many workers in one process: the real `Worker`, each with a connection and a home of its own.

Only their child processes are simulated. In place of a guardian and an agent, an object answers
ACP's frames. It waits for as many seconds as its prompt says, and replies "done".
"""

import asyncio
import itertools
import json
import math
import os
import time
from contextlib import asynccontextmanager, closing

import anyio

from acpq.bus.access import BrokerAddress
from acpq.bus.store import open_store
from acpq.config.home import Home
from acpq_worker.identity import worker_id
from acpq_worker.jobs.metrics_hooks import MetricsHooks
from acpq_worker.service import Worker, WorkerSettings

# What to submit with. The agent's command must exist, but is never run.
WAITING_AGENT = {"agent": "true", "pool": "default"}


class WaitingAgent:
    """Stands in for a `Child`."""

    def __init__(self, on_turn):
        self.pid, self.returncode, self.expired = os.getpid(), None, False
        self._frames, self.stdout = anyio.create_memory_object_stream(math.inf)
        self._errors, self.stderr = anyio.create_memory_object_stream()
        self._on_turn = on_turn
        self._sessions = itertools.count()
        self._turns = {}
        self._exited = anyio.Event()

    async def send(self, data):
        frame = json.loads(data)
        params = frame.get("params", {})
        match frame.get("method"):
            case "initialize":
                self._write(id=frame["id"], result={"protocolVersion": 1})
            case "session/new":
                self._write(id=frame["id"], result={"sessionId": f"s{next(self._sessions)}"})
            case "session/prompt":
                seconds, session = float(params["prompt"][-1]["text"]), params["sessionId"]
                timer = asyncio.get_running_loop().call_later(seconds, self._end_turn, session)
                self._turns[session] = frame["id"], timer
                self._on_turn(time.time())
            case "session/cancel" if params["sessionId"] in self._turns:
                self._end_turn(params["sessionId"], "cancelled")
            case _ if "id" in frame:
                self._write(id=frame["id"], result={})

    async def wait(self):
        await self._exited.wait()
        return self.returncode

    async def stop(self, gently=True):
        for _, timer in self._turns.values():
            timer.cancel()
        self.returncode = 0
        self._exited.set()
        for stream in (self._frames, self._errors):
            stream.close()

    def close(self):
        for stream in (self.stdout, self.stderr):
            stream.close()

    def _end_turn(self, session, reason="end_turn"):
        request, timer = self._turns.pop(session)
        timer.cancel()
        chunk = {
            "sessionUpdate": "agent_message_chunk",
            "content": {"type": "text", "text": "done"},
        }
        self._write(method="session/update", params={"sessionId": session, "update": chunk})
        self._write(id=request, result={"stopReason": reason})

    def _write(self, **frame):
        if not self._exited.is_set():
            self._frames.send_nowait(json.dumps({"jsonrpc": "2.0", **frame}).encode() + b"\n")


class WaitingSpawner:
    def __init__(self, on_turn):
        self._on_turn = on_turn
        self._agents = []

    def hold_until(self, deadline):
        """There is no guardian to tell."""

    async def spawn(self, argv, **_):
        self._agents.append(WaitingAgent(self._on_turn))
        return self._agents[-1]

    def close(self):
        for agent in self._agents:
            agent.close()


class SimulatedFleet:
    def __init__(self, url, directory, timing, tasks):
        self.workers = []
        self.turn_starts = []  # when each prompt reached an agent
        self._address = BrokerAddress.parse(url)
        self._directory = directory
        self._timing = timing
        self._tasks = tasks

    async def add(self, count=1, slots=1):
        """Return the new workers once they take jobs. Each has its `store`, `scope` and `ended`."""
        for _ in range(count):
            self.workers.append(await self._tasks.start(self._serve, len(self.workers), slots))
            while not self.workers[-1].is_taking:
                await anyio.sleep(0.002)
        return self.workers[-count:]

    async def _serve(self, number, slots, task_status):
        home, settings = Home(self._directory / str(number)), WorkerSettings(f"w{number}", slots)
        spawner, timing = WaitingSpawner(self.turn_starts.append), self._timing
        with worker_id(home) as identity, closing(spawner):
            async with (
                open_store(self._address, "acpq worker") as store,
                anyio.create_task_group() as tasks,
            ):
                hooks = MetricsHooks()
                worker = Worker(identity, settings, home, store, timing, spawner, tasks, hooks)
                worker.store, worker.scope, worker.ended = store, tasks.cancel_scope, anyio.Event()
                task_status.started(worker)
                await worker.serve()
                tasks.cancel_scope.cancel()
        worker.ended.set()


@asynccontextmanager
async def simulated_fleet(url, directory, timing):
    async with anyio.create_task_group() as tasks:
        fleet = SimulatedFleet(url, directory, timing, tasks)
        try:
            yield fleet
        finally:
            tasks.cancel_scope.cancel()
