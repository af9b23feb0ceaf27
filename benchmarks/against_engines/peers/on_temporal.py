"""A Temporal workflow of activities, on the dev server.

After the shapes come the server's path, and any `KEY=VALUE` of its dynamic configuration.
"""

import asyncio
import sys
from datetime import timedelta
from uuid import uuid4

from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from benchmarks.against_engines.peers.timing import Stopwatch, add_one, shapes

QUEUE = "count"


@activity.defn
async def step(n: int) -> int:
    return add_one(n)


@workflow.defn
class Count:
    @workflow.run
    async def run(self, steps: int) -> int:
        n = 0
        while n < steps:
            n = await workflow.execute_activity(
                step, n, start_to_close_timeout=timedelta(minutes=1)
            )
        return n


async def count(client, steps, name):
    return await client.execute_workflow(Count.run, steps, id=name, task_queue=QUEUE)


async def stored_steps(client, name):
    history = await client.get_workflow_handle(name).fetch_history()
    return sum(e.HasField("activity_task_completed_event_attributes") for e in history.events)


async def main(server, *settings):
    flags = [f"--sqlite-pragma={pragma}" for pragma in ("journal_mode=WAL", "synchronous=FULL")]
    settings = ["frontend.enableServerVersionCheck=false", *settings]
    flags += [f"--dynamic-config-value={setting}" for setting in settings]
    starting = WorkflowEnvironment.start_local(
        dev_server_existing_path=server,
        dev_server_database_filename="temporal.db",
        dev_server_log_level="error",
        dev_server_extra_args=flags,
    )
    watch = Stopwatch()
    async with await starting as environment:
        client = environment.client
        async with Worker(client, task_queue=QUEUE, workflows=[Count], activities=[step]):
            for flows, steps in shapes():
                names = [str(uuid4()) for _ in range(flows)]
                watch.start()
                results = await asyncio.gather(*(count(client, steps, name) for name in names))
                watch.stop(results, flows, steps)
                assert [await stored_steps(client, name) for name in names] == [steps] * flows
    watch.report()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[2:]))
