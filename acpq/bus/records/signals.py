"""Hints to workers. They are not stored, and workers also poll."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import msgspec

from acpq.bus.store import Store
from acpq.wire.jobs import Call
from acpq.wire.workers import Nudge


async def ring(store: Store, queue: str) -> None:
    await store.connection.publish(f"acpq.bell.{queue}")


def on_ring(
    store: Store, queue: str, handle: Callable[[str], None]
) -> AbstractAsyncContextManager[None]:
    return store.connection.subscribed(f"acpq.bell.{queue}", lambda _: handle(queue))


async def call(store: Store, wanted: Call) -> None:
    await store.connection.publish("acpq.bell.calls", msgspec.json.encode(wanted))


def on_call(store: Store, handle: Callable[[Call], None]) -> AbstractAsyncContextManager[None]:
    return store.connection.subscribed(
        "acpq.bell.calls", lambda message: handle(msgspec.json.decode(message.data, type=Call))
    )


async def nudge(store: Store, worker: str, hint: Nudge) -> None:
    await store.connection.publish(f"acpq.nudge.{worker}", msgspec.json.encode(hint))


def on_nudge(
    store: Store, worker: str, handle: Callable[[Nudge], None]
) -> AbstractAsyncContextManager[None]:
    return store.connection.subscribed(
        f"acpq.nudge.{worker}",
        lambda message: handle(msgspec.json.decode(message.data, type=Nudge)),
    )
