"""The index of runs: in the order accepted, and by the start of the id."""

import math
from collections.abc import AsyncGenerator

from acpq.bus.jetstream import StoredMessage
from acpq.bus.layout import INDEX, STATE
from acpq.bus.store import Store

_LETTERS = 3


def index_key(run: str) -> str:
    return ".".join([*run[:_LETTERS], run])


async def add_run(store: Store, run: str, *, is_preset: bool = False) -> None:
    await store.js.append(INDEX, index_key(run), b"", expected=0)
    if is_preset:
        await store.write(STATE, f"preset.{run}", run, run, expected=0)


async def role_loops(store: Store) -> list[str]:
    """Newest first."""
    return [found.value for found in reversed(await store.read_all(STATE, "preset.*", str))]


async def starting_with(store: Store, prefix: str, most: int) -> list[str]:
    pattern, after = ".".join([*prefix[:_LETTERS], ">"]), 0
    runs: list[str] = []
    while len(runs) < most and (stored := await store.js.first(INDEX, pattern, after)):
        after = stored.sequence
        if (run := stored.key.rpartition(".")[2]).startswith(prefix):
            runs.append(run)
    return runs


async def oldest_first(store: Store, accepted_before: float = math.inf) -> AsyncGenerator[str]:
    after = 0
    while (stored := await store.js.first(INDEX, ">", after)) and stored.time < accepted_before:
        after = stored.sequence
        yield stored.key.rpartition(".")[2]


async def newest_first(store: Store) -> AsyncGenerator[str]:
    before = (await store.js.state(INDEX))["last_seq"] + 1
    while stored := await _last_before(store, before):
        before = stored.sequence
        yield stored.key.rpartition(".")[2]


async def _last_before(store: Store, end: int) -> StoredMessage | None:
    """The broker searches only forwards, so a gap that cleaning left is crossed by bisection."""
    if end > 1 and (neighbour := await store.js.at(INDEX, end - 1)):
        return neighbour
    best, low, high = None, 0, end - 2
    while low < high:
        middle = (low + high) // 2
        if (found := await store.js.first(INDEX, ">", middle)) and found.sequence < end:
            best, low = found, found.sequence
        else:
            high = middle
    return best
