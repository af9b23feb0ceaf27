"""An author of flows, who runs them through the client."""

import textwrap

import anyio

from tests.rig.waiting import PATIENCE_SECONDS

PREAMBLE = '''\
import json, os, sys, time
from pathlib import Path
from msgspec import Struct
from acpq import *

flow = Flow("test")

def ran(what):
    """Count an execution in the flow's own log, and give their number."""
    with open("ran.log", "a") as log:
        log.write(f"{what}\\n")
    return Path("ran.log").read_text().splitlines().count(str(what))

def script(*steps):
    return f"SCRIPT<<{json.dumps(steps)}>>"

def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.02)
'''


def write_flow(user, body, name="flow.py"):
    return user.write(name, PREAMBLE + textwrap.dedent(body))


def executions(user):
    log = user.cwd / "ran.log"
    return log.read_text().splitlines() if log.exists() else []


async def until(fact):
    with anyio.fail_after(PATIENCE_SECONDS):
        while not (value := fact()):
            await anyio.sleep(0.02)
    return value


class Author:
    def __init__(self, user, client):
        self.user, self.client = user, client

    @property
    def ran(self):
        return executions(self.user)

    def touch(self, name):
        (self.user.cwd / name).touch()

    async def start(self, body, flow_input=None, **options):
        path = write_flow(self.user, body)
        return await self.client.submit(path, flow_input, **self.user.options() | options)

    async def run(self, body, flow_input=None, **options):
        return await (await self.start(body, flow_input, **options)).result()

    async def outputs(self, body, flow_input=None, **options):
        run = await self.run(body, flow_input, **options)
        assert run.ok, run.failure
        return run.outputs

    async def retry(self, run, body=None, **options):
        flow = body and write_flow(self.user, body, "corrected.py")
        handle = await self.client.retry(run.run_id, flow=flow, env=self.user.env, **options)
        return await handle.result()

    async def checkpoints(self, handle, count=1):
        with anyio.fail_after(PATIENCE_SECONDS):
            while len(waiting := await self.client.approvals.list(handle.run_id)) < count:
                await anyio.sleep(0.02)
        return waiting
