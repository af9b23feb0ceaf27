"""The words by which a search finds a run, beyond those of its summary."""

from collections.abc import Iterator
from typing import Any

from acpq.acp.content import prompt_text
from acpq.bus.store import Store
from acpq.history.journal import read_history, read_spec
from acpq.history.views import RunSummary
from acpq.wire.kinds import run_traits


async def read_words(store: Store, run: RunSummary) -> str:
    """Each word once, in lower case, which keeps a long prompt small."""
    texts: list[str | None] = []
    if run.kind == "flow":
        history = await read_history(store, run.run_id)
        spec = history.spec
        texts += (branch.key for branch in history.branches.values())
    else:
        spec = await read_spec(store, run.run_id)
    given = await store.objects.get_value(spec.input)
    if run.kind == "preset":
        texts.append(given["objective"])
    elif run_traits(run.kind).is_turn and isinstance(given, list):
        texts.append(prompt_text(given))
    else:
        texts += _texts_in(given)
    texts += (spec.item_key, spec.loop_name)
    return " ".join(dict.fromkeys(" ".join(filter(None, texts)).casefold().split()))


def _texts_in(value: Any) -> Iterator[str]:
    unvisited = [value]
    while unvisited:
        if isinstance(value := unvisited.pop(), dict | list):
            unvisited += value.values() if isinstance(value, dict) else value
        elif value is not None:
            yield str(value)
