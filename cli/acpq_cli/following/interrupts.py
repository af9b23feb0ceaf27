"""Ctrl-C while following: the first cancels the work, and the second leaves without waiting."""

import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import anyio

from acpq.client.runs.handle import RunHandle
from acpq_cli.render.streams import notice


@asynccontextmanager
async def on_interrupt(
    cancel: Callable[[], Coroutine[Any, Any, None]],
) -> AsyncIterator[anyio.Event]:
    """Yields an event that the first Ctrl-C sets."""
    interrupted = anyio.Event()

    async def watch() -> None:
        async for _ in signals:
            if interrupted.is_set():
                raise InterruptedError
            interrupted.set()
            tasks.start_soon(cancel)

    with anyio.open_signal_receiver(signal.SIGINT) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            yield interrupted
            tasks.cancel_scope.cancel()


async def cancel_runs(*handles: RunHandle) -> None:
    """Cancel the runs that this command started. A run that `--key` found keeps going."""
    started = [handle for handle in handles if not handle.was_found_by_key]
    if not started:
        ids = ", ".join(handle.run_id for handle in handles)
        notice(f"{ids} goes on, as another command started it; see `acpq runs`")
        raise InterruptedError
    notice(f"cancelling the {'runs' if len(started) > 1 else 'run'}; Ctrl-C again leaves at once")
    async with anyio.create_task_group() as tasks:
        for handle in started:
            tasks.start_soon(handle.cancel, "the run was interrupted")
