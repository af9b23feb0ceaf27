"""Notifications to workers. They are not stored and may be lost, so coordinators repeat them.

`acpq.bell.QUEUE` says that a queue has a job, and `acpq.nudge.WORKER` carries a `WorkerSignal`.
Deployed brokers name these subjects in their permissions, so they cannot be renamed.
"""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import msgspec

from acpq.bus.store import Store
from acpq.wire.queues import AgentQueue
from acpq.wire.workers import WorkerSignal


async def notify_queue(store: Store, queue: str) -> None:
    await store.connection.publish(f"acpq.bell.{queue}")


def on_queue_notice(
    store: Store, queue: str, handle: Callable[[str], None]
) -> AbstractAsyncContextManager[None]:
    """Each notice goes to only one of the queue's listeners."""
    return store.connection.subscribed(f"acpq.bell.{queue}", lambda _: handle(queue), "workers")


async def announce_agent_queue(store: Store, queue: AgentQueue) -> None:
    await store.connection.publish("acpq.bell.calls", msgspec.json.encode(queue))


def on_agent_queue(
    store: Store, handle: Callable[[AgentQueue], None]
) -> AbstractAsyncContextManager[None]:
    return store.connection.subscribed(
        "acpq.bell.calls",
        lambda message: handle(msgspec.json.decode(message.data, type=AgentQueue)),
    )


async def announce_cleaning(store: Store) -> None:
    """Tell every worker that some of the worktrees that it keeps may no longer be needed."""
    await store.connection.publish("acpq.nudge.cleaned")


def on_cleaning(store: Store, handle: Callable[[], None]) -> AbstractAsyncContextManager[None]:
    return store.connection.subscribed("acpq.nudge.cleaned", lambda _: handle())


async def signal_worker(store: Store, worker: str, signal: WorkerSignal) -> None:
    await store.connection.publish(f"acpq.nudge.{worker}", msgspec.json.encode(signal))


def on_worker_signal(
    store: Store, worker: str, handle: Callable[[WorkerSignal], None]
) -> AbstractAsyncContextManager[None]:
    return store.connection.subscribed(
        f"acpq.nudge.{worker}",
        lambda message: handle(msgspec.json.decode(message.data, type=WorkerSignal)),
    )
