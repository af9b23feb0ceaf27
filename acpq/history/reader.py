"""What is needed to read runs back."""

from dataclasses import dataclass

from acpq.bus.store import Store
from acpq.config.home import Home


@dataclass(repr=False, eq=False)
class ClusterReader:
    store: Store
    home: Home
    local_secret: str | None = None  # set only on the local cluster
    # When the queues were last looked at, and what `stranded.unserved_jobs` found.
    unserved: tuple[float, dict[str, dict[str, str]]] | None = None
