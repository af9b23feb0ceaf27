"""Notifications to workers. They are not stored and may be lost, so workers also poll."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import msgspec

from acpq.bus.store import Store
from acpq.wire.jobs import AgentQueue
from acpq.wire.workers import WorkerSignal


async def ring(store: Store, queue: str) -> None:
    await store.connection.publish(f"acpq.bell.{queue}")


def on_ring(
    store: Store, queue: str, handle: Callable[[str], None]
) -> AbstractAsyncContextManager[None]:
    return store.connection.subscribed(f"acpq.bell.{queue}", lambda _: handle(queue))


async def call(store: Store, wanted: AgentQueue) -> None:
    await store.connection.publish("acpq.bell.calls", msgspec.json.encode(wanted))


def on_call(
    store: Store, handle: Callable[[AgentQueue], None]
) -> AbstractAsyncContextManager[None]:
    return store.connection.subscribed(
        "acpq.bell.calls",
        lambda message: handle(msgspec.json.decode(message.data, type=AgentQueue)),
    )


async def nudge(store: Store, worker: str, hint: WorkerSignal) -> None:
    await store.connection.publish(f"acpq.nudge.{worker}", msgspec.json.encode(hint))


def on_nudge(
    store: Store, worker: str, handle: Callable[[WorkerSignal], None]
) -> AbstractAsyncContextManager[None]:
    return store.connection.subscribed(
        f"acpq.nudge.{worker}",
        lambda message: handle(msgspec.json.decode(message.data, type=WorkerSignal)),
    )
