"""Marks that tell workers which of a run's queued jobs must not start.

Cancelling the jobs of a wide fork one by one takes seconds, and one mark covers them all at once.
A mark's scope is a branch, a fork (its branches' ids without the index), or the budget.
"""

from acpq.bus.layout import STATE
from acpq.bus.store import Store
from acpq.util.ids import derived_id

SPENT = "budget spent"
UNPRICED = "cost unknown"


def fork_scope(branch: str) -> str:
    """The scope that covers a fork's branch and its siblings."""
    return branch.rpartition(".")[0]


def scopes_around(branch: str) -> list[str]:
    """Every scope that covers a branch, from its own to the whole run's."""
    scopes = []
    while branch:
        scopes += [branch, fork_scope(branch)]
        branch = branch.rpartition("/")[0]
    return [*scopes, ""]


async def publish_stop(store: Store, run: str, scope: str) -> None:
    await store.js.append(STATE, _key(run, scope), b"")


async def find_stop(store: Store, run: str, scopes: list[str]) -> str | None:
    """The first of the scopes that is marked. For a run with no marks this is one request."""
    if await store.js.last(STATE, f"stop.{run}.*"):
        for scope in scopes:
            if await store.js.last(STATE, _key(run, scope)):
                return scope
    return None


def _key(run: str, scope: str) -> str:
    return f"stop.{run}.{derived_id(scope)}"
