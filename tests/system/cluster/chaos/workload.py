"""Clients that start runs and follow them, and log only what they were told."""

import json
import random
import shlex
import time
from pathlib import Path

import anyio

from acpq.errors import AcpqError
from tests.rig.schema import read_log
from tests.rig.user import script
from tests.system.cluster.chaos import remote

CLIENTS = 3
CHUNKS = 4
VISITS = {"inline": 12, "typescript": 4}
LIMIT_SECONDS = 4
# Of each hundred runs.
MIX = {
    "exec": 60,
    "once": 12,  # with one attempt
    "turn": 10,  # of a saved session
    "flow": 4,
    "inline": 4,
    "item": 2,  # of a loop with `--each`
    "failing": 2,  # which sends a notification
    "metered": 2,  # under a ceiling
    "limited": 1,  # meets a usage limit
    "typescript": 1,
    "worktree": 1,  # with a set-up command and a push
    "clone": 1,  # the same with `--repo`, which lets the run move between workers
}
_OUTSTANDING = 80
_ATTEMPTS = 30  # more than the faults can use up
_READERS = 16
_LIMITED_AGENTS = [f"limited-{n}" for n in range(6)]
_BROKER_FAULTS = 20  # at most, since each holds up all work for about a lease
_HERE = Path(__file__).parent
_RELAY = _HERE / "relay.py"


def steps(pause):
    return [{"say": "{n} ", "repeat": CHUNKS, "delay": pause / CHUNKS}]


def write_settings(user, log, runs):
    """Limits and ceilings go by an agent's name, so the runs that meet them have their own."""
    agent = {"argv": shlex.split(user.agent()), "drain": 0}
    settings = {
        "agents": dict.fromkeys(("plain", "metered", *_LIMITED_AGENTS), agent),
        "notify": [{"command": ["sh", "-c", 'cat >> "$0"', str(log)], "on": ["failed"]}],
        # Faults in a row hold a session up for longer than the usual 16 turns take to arrive.
        "queueMaxDepth": runs,
    }
    user.home.mkdir(mode=0o700, exist_ok=True)
    (user.home / "config.json").write_text(json.dumps(settings))


class Workload:
    """`runs` are spread over `seconds`. Without those, each starts when there is room for it."""

    def __init__(self, user, directory, seed, runs, seconds):
        self._random = random.Random(f"work {seed}")
        self._kinds = [*MIX, *self._random.choices(list(MIX), MIX.values(), k=runs - len(MIX))]
        self._random.shuffle(self._kinds)
        self._gap = seconds / runs if seconds else 0
        self._options = {"agent": "plain", "cwd": user.cwd, "attempts": _ATTEMPTS}
        self._log = directory / "clients.log"
        self._effects, self._messages = directory / "effects.log", directory / "notified.log"
        self._remote, self._checkout = remote.make_remote(directory)
        self._items = user.write("items.jsonl", "")
        write_settings(user, self._messages, runs)
        self._room = anyio.Semaphore(_OUTSTANDING)
        self._sessions = [anyio.Lock() for _ in range(3 + runs // 200)]
        self._free_agents, self._agent_of = list(_LIMITED_AGENTS), {}
        self._open_items = {}
        self._at_ceiling, self._failed = set(), set()
        self.accepted, self.ended, self.read_back = [], 0, 0
        self.left = runs
        self.all_accepted, self.all_ended = anyio.Event(), anyio.Event()

    async def run(self, clients, tick_seconds, *, task_status):
        """Start the runs and two loops, and follow all of them to their ends."""
        client = clients[0]
        await self._set_ceiling(client, 0)
        shared = {"flow": _RELAY, "input": steps(0.2), "max_failures": 0, "detach": True}
        ticking = {"cron": f"*/{tick_seconds} * * * * *", "overlap": "allow"}
        polling = {"interval": 2, "each": "cat items.jsonl", "max_active": 8}
        loops = [await client.loop(**own, **shared, **self._options) for own in (ticking, polling)]
        task_status.started()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._follow_loop, loops[0], self.all_accepted)
            tasks.start_soon(self._follow_loop, loops[1], self.all_ended)
            tasks.start_soon(self._raise_ceiling, client)
            await self._start_runs(clients)
            self.all_ended.set()

    async def wait_for_progress(self, since):
        """Until the next fault of a broker is due. Runs that start by the clock do not delay it."""
        due = since - len(self._kinds) / _BROKER_FAULTS
        while not (self._gap or self.left <= due or self.all_accepted.is_set()):
            await anyio.sleep(0.2)

    async def wait_for_notifications(self):
        while self._failed - {message["runId"] for message in read_log(self._messages)}:
            await anyio.sleep(0.2)

    async def read_again(self, client):
        """What a reader that comes afterwards is told, and what the remote has."""
        unread = iter(self.accepted)

        async def read():
            for run in unread:
                try:
                    await self._read(await client.run(run), "replay")
                except AcpqError as error:
                    self._write("error", run=run, message=str(error))
                self.read_back += 1

        async with anyio.create_task_group() as readers:
            for _ in range(_READERS):
                readers.start_soon(read)
        self._write("cost", dollars=(await client.cost()).total.cost or 0)
        for push in remote.pushes(self._remote):
            self._write("pushed", **push)
        for message in read_log(self._messages):
            self._write("notified", run=message["runId"], id=message["id"])

    async def _start_runs(self, clients):
        unaccepted = len(self._kinds)

        async def run(kind, tag, *how):
            nonlocal unaccepted
            try:
                handle = await self._start(kind, tag, *how)
            except AcpqError as error:
                handle = self._write("error", run=tag, message=str(error))
            unaccepted -= 1
            if not unaccepted:
                self.all_accepted.set()
            if handle:
                await self._read(handle, "live")
            if kind == "item":
                await self._open_items[tag].wait()
            if kind == "limited":
                self._free_agents.append(self._agent_of.pop(tag))
            self.left -= 1
            self._room.release()

        async with anyio.create_task_group() as running:
            for number, kind in enumerate(self._kinds):
                client = self._random.choice(clients)
                session = self._random.randrange(len(self._sessions))
                pause = self._random.uniform(0.1, 3 if self._gap and kind != "turn" else 1)
                if kind in ("exec", "once", "turn") and not self._gap:
                    # A reply that comes all at once takes the brokers fewer writes.
                    pause *= self._random.random() < 0.25
                await self._room.acquire()
                running.start_soon(run, kind, f"t{number}", pause, client, session)
                await anyio.sleep(self._gap)

    async def _start(self, kind, tag, pause, client, session):
        """Gives the handle to follow. An item has none, since its loop's follower has that."""
        if kind == "item":
            return self._offer_item(tag)
        if kind == "turn":
            async with self._sessions[session]:
                prompt = f"TAG<{tag}> {script(*steps(pause))}"
                handle = await client.session(prompt, name=f"s{session}", **self._options)
                return self._accept(handle, kind, tag, session)
        if kind == "limited":
            # The success of another run of the same agent would rightly end this run's wait.
            while not self._free_agents:
                await anyio.sleep(0.2)
            self._agent_of[tag] = self._free_agents.pop()
        return self._accept(await self._submit(kind, tag, pause, client), kind, tag)

    async def _submit(self, kind, tag, pause, client):
        options, turn = dict(self._options), steps(pause)
        match kind:
            case "flow":
                return await client.submit(_RELAY, steps(pause / 2), **options)
            case "limited":
                refusal = {
                    "error": -32603,
                    "message": f"usage limit, try again in {LIMIT_SECONDS}s",
                }
                # A turn that has begun its work waits, where another would move to a free worker.
                refused = [{"tool": "Edit"}, refusal]
                turn = [{"first": 1, "key": tag, "then": refused, "else": steps(pause / 2)}]
                return await client.submit(_RELAY, turn, **options | {"agent": self._agent_of[tag]})
            case "inline" | "typescript":
                flow = _HERE / ("counting.py" if kind == "inline" else "counting.flow.ts")
                # Only quick steps run inline.
                pause = pause / 200 if kind == "inline" else pause
                given = {"log": str(self._effects), "visits": VISITS[kind], "pause": pause}
                return await client.submit(flow, given, **options)
            case "worktree" | "clone":
                here = {"cwd": self._checkout, "worktree": True}
                options |= here if kind == "worktree" else {"cwd": None, "repo": str(self._remote)}
                options |= {"setup": remote.setup_command(self._effects), "sandbox": "off"}
                given = {"steps": [remote.COPY_STEP, *turn], "pause": pause}
                return await client.submit(_HERE / "pushing.py", given, **options)
            case "once":
                options["attempts"] = 1
            case "failing":
                turn.append({"error": -32602, "message": "broken on purpose"})
            case "metered":
                turn.insert(0, {"cost": 1})
                options |= {"agent": "metered", "on_limit": "wait"}
        return await client.exec(f"TAG<{tag}> {script(*turn)}", **options)

    def _offer_item(self, key):
        """Every later poll lists the item again."""
        self._write("item", key=key)
        self._open_items[key] = anyio.Event()
        longer = self._items.with_suffix(".new")
        longer.write_text(self._items.read_text() + json.dumps({"id": key}) + "\n")
        longer.replace(self._items)

    async def _follow_loop(self, loop, enough):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._end_loop, loop, enough)
            async for event in loop.events():
                if event.type == "tick_started":
                    run, key = event.data["runId"], event.data.get("key")
                    self._write("tick", run=run, due=event.data["due"], key=key)
                    tasks.start_soon(self._follow_tick, loop, run, key)
                else:
                    self._write(event.type, run=loop.loop_id, time=event.time, data=event.data)

    async def _end_loop(self, loop, enough):
        await enough.wait()
        await loop.pause()
        while (await loop.show()).under_way:
            await anyio.sleep(0.5)
        await loop.cancel()

    async def _follow_tick(self, loop, run, key):
        handle = self._accept(await loop.run(run), "item" if key else "tick", None)
        await self._read(handle, "live")
        if key:
            self._open_items[key].set()

    async def _raise_ceiling(self, client):
        """The ceiling rises only while a run waits for it, so one that binds nobody is noticed."""
        while not self.all_ended.is_set():
            await anyio.sleep(1)
            if self._at_ceiling:
                (ceiling,) = await client.budget.show()
                if not ceiling.left:
                    await self._set_ceiling(client, ceiling.usage.cost + 3)

    async def _set_ceiling(self, client, dollars):
        self._write("ceiling", dollars=dollars, time=time.time())
        await client.budget.set(monthly=dollars, agent="metered")

    def _accept(self, handle, kind, tag, session=None):
        self.accepted.append(handle.run_id)
        self._write("accepted", run=handle.run_id, kind=kind, tag=tag, session=session)
        return handle

    async def _read(self, handle, reader):
        told, is_live = {"run": handle.run_id, "reader": reader}, reader == "live"
        try:
            async for e in handle.events(follow=is_live):
                where = {"cursor": e.cursor, "node": e.node, "step": e.step, "attempt": e.attempt}
                self._write("event", **told, **where, type=e.type, time=e.time, data=e.data)
                if e.type == "step_on_hold" and e.data["reason"] == "budget":
                    self._at_ceiling.add(handle.run_id)
            run = await handle.show(steps=False)
            self._write("final", **told, status=run.status, outputs=run.outputs, time=time.time())
            if run.status == "failed":
                self._failed.add(run.run_id)
        except AcpqError as error:
            self._write("error", run=handle.run_id, message=str(error))
        self._at_ceiling.discard(handle.run_id)
        self.ended += is_live

    def _write(self, event, **fields):
        with self._log.open("a") as log:
            log.write(json.dumps({"event": event, **fields}) + "\n")
