"""Fills a store with finished runs. Some really run, and the rest are copies under new ids."""

from collections import defaultdict
from itertools import cycle, islice

import anyio

from acpq.bus.consumers import open_reader
from acpq.bus.layout import ENDINGS, INDEX, STATE, STREAMS
from acpq.bus.records.index import index_key
from acpq.util.ids import new_id
from acpq.wire.totals import Totals
from benchmarks.harness import instant_agent
from tests.rig.waiting import eventually

ORIGINALS = 100
_AT_ONCE = 8
_COPIES_UNCONFIRMED = 200


async def stock(user, count):
    """Give a cluster that has no runs this many. Returns each one's reply by its id."""
    async with user.client() as client:
        replies = await _run(client, user, min(count, ORIGINALS))
        store = client._link.store
        await eventually(lambda: _are_counted(store, len(replies)), "the runs' endings")
        messages = await _messages_of(store.js, replies)
        before = await _sizes(store.js)
        copies = {new_id(): run for run in islice(cycle(messages), count - len(replies))}
        owed = await _copy(store.js, messages, copies)
        after = await _sizes(store.js)
        assert all(after[stream] - before[stream] == owed[stream] for stream in owed)
        # The coordinator counts endings as they come. Left to it, this backlog would be timed.
        totals = Totals(after[ENDINGS], {"completed": count})
        await store.write(STATE, "totals", totals, "totals")
    return replies | {copy: replies[run] for copy, run in copies.items()}


async def _run(client, user, count):
    options, numbers = user.options() | {"agent": instant_agent(user)}, iter(range(count))
    replies = {}

    async def prompt():
        for number in numbers:
            handle = await client.exec(f"run {number}", **options)
            (await handle.wait()).check()
            replies[handle.run_id] = f"run {number}"

    async with anyio.create_task_group() as tasks:
        for _ in range(_AT_ONCE):
            tasks.start_soon(prompt)
    return replies


async def _are_counted(store, count):
    totals = await store.read(STATE, "totals", Totals)
    return totals and totals.value.through == count


async def _messages_of(js, runs):
    """All that each run has left in any stream."""
    messages = {run: [] for run in runs}
    for stream in (stream for stream in STREAMS if not stream.is_queue):
        async with open_reader(js, stream, ">") as reader:
            while stored := await reader.next(follow=False):
                for run in messages.keys() & stored.key.split("."):
                    messages[run].append((stream, stored))
    return messages


async def _copy(js, messages, copies):
    """Returns how many messages went to each stream."""
    sent = defaultdict(int)
    for left, (copy, run) in zip(range(len(copies) - 1, -1, -1), copies.items(), strict=True):
        for stream, stored in messages[run]:
            key = index_key(copy) if stream == INDEX else stored.key.replace(run, copy)
            body = stored.body.replace(run.encode(), copy.encode())
            headers = {name: text for name, text in stored.headers.items() if "Acpq" in name}
            if left % _COPIES_UNCONFIRMED:
                await js.connection.publish(stream.subject(key), body, headers=headers)
            else:
                await js.append(stream, key, body, headers=headers)
            sent[stream] += 1
    return sent


async def _sizes(js):
    return {stream: (await js.state(stream))["messages"] for stream in STREAMS}
