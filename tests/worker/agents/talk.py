"""Talking to the scripted agent through a client in the test's own process."""

import json
import os
import signal
from functools import partial

import anyio.to_thread

from tests.rig.user import script
from tests.rig.waiting import is_alive, wait_until


async def until(fact, what="the fact"):
    return await anyio.to_thread.run_sync(partial(wait_until, fact, what))


async def events_of(handle, kind):
    return [event.data async for event in handle.events() if event.type == kind]


async def first_event(handle, kind):
    events = handle.events()
    try:
        async for event in events:
            if event.type == kind:
                return event.data
    finally:
        await events.aclose()
    raise AssertionError(f"the run ended with no {kind}: {await handle.summary()}")


def json_values(text):
    """The JSON values that a script said one after the other."""
    values, at = [], 0
    while at < len(text):
        value, at = json.JSONDecoder().raw_decode(text, at)
        values.append(value)
    return values


class Talk:
    def __init__(self, user, client):
        self.user = user
        self.client = client
        self.agent_options = ()
        self.handle = None  # of the latest run

    def options(self, **more):
        return {**self.user.options(*self.agent_options), "ttl": 30, **more}

    async def start(self, *steps, **options):
        self.handle = await self.client.exec(script(*steps), **self.options(**options))
        return self.handle

    async def exec(self, *steps, **options):
        return await (await self.start(*steps, **options)).result()

    async def queue(self, *steps, words="", **options):
        """A turn in the saved session."""
        prompt = words + script(*steps)
        self.handle = await self.client.session(prompt, **self.options(**options))
        return self.handle

    async def turn(self, *steps, **options):
        return await (await self.queue(*steps, **options)).result()

    async def session(self):
        return await self.client.sessions.get(agent=self.options()["agent"], cwd=self.user.cwd)

    async def events(self, kind):
        return await events_of(self.handle, kind)

    async def notices(self):
        return [notice["code"] for notice in await self.events("notice")]

    def pids(self):
        return [start["pid"] for start in self.user.agent_events("start")]

    def received(self, method=None):
        """The requests and notifications that reached the agent."""
        frames = (r["frame"] for r in self.user.agent_events("frame") if r["direction"] == "in")
        return [f for f in frames if "method" in f and method in (None, f["method"])]

    def methods(self):
        return [frame["method"] for frame in self.received()]

    def answers(self):
        return self.user.agent_events("answer")

    async def turns_started(self, count):
        await until(lambda: len(self.user.agent_events("turn_start")) >= count, f"{count} turns")

    async def ended(self, *pids):
        await until(lambda: not any(map(is_alive, pids)), f"the end of {pids}")

    async def kill_agent(self):
        """Returns once the worker has noticed."""
        pid = self.pids()[-1]
        os.kill(pid, signal.SIGKILL)
        await self.ended(pid, self.user.agent_events("start")[-1]["parent"])
