"""The index of runs: in the order accepted, and by the start of the id."""

from collections.abc import AsyncGenerator

from acpq.bus.layout import INDEX
from acpq.bus.store import Store

_LETTERS = 3


def index_key(run: str) -> str:
    return ".".join([*run[:_LETTERS], run])


async def enlist(store: Store, run: str) -> None:
    await store.js.append(INDEX, index_key(run), b"", expected=0)


async def starting_with(store: Store, prefix: str, most: int) -> list[str]:
    pattern, after = ".".join([*prefix[:_LETTERS], ">"]), 0
    runs: list[str] = []
    while len(runs) < most and (stored := await store.js.first(INDEX, pattern, after)):
        after = stored.sequence
        if (run := stored.key.rpartition(".")[2]).startswith(prefix):
            runs.append(run)
    return runs


async def newest_first(store: Store) -> AsyncGenerator[str]:
    state = await store.js.state(INDEX)
    for sequence in range(state["last_seq"], max(state["first_seq"], 1) - 1, -1):
        if stored := await store.js.at(INDEX, sequence):
            yield stored.key.rpartition(".")[2]
