"""Child processes whose descendants cannot outlive them, the worker, or the worker's lease.

    worker ── zygote ─┬─ guardian ── child ── descendants
                      └─ guardian ── child ── descendants

The zygote forks guardians and keeps the deadline. A guardian starts one child, adopts its orphans
and ends the whole tree. Each of the three levels cleans up when one of the others is killed.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from acpq_worker.processes.child import Child
    from acpq_worker.processes.spawner import Spawner, SpawnError, open_spawner

__all__ = ["Child", "SpawnError", "Spawner", "open_spawner"]


def __getattr__(name: str) -> object:
    # The zygote lives in this package, and must not pay for importing anyio.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "child" if name == "Child" else "spawner"
    return getattr(import_module(f"{__name__}.{module}"), name)
