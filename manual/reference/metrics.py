"""The metrics, collected from the roles' own registries."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, cast

from acpq.history.views import Condition
from acpq_cli.daemon.monitor import Monitor
from acpq_coordinator.monitoring.cluster_stats import ClusterStats
from manual.reference.markdown import code, escaped, table

_HEADINGS = ("Metric", "Type", "Labels", "Meaning")
_Row = tuple[str, str, str, str]


def blocks() -> Iterator[str]:
    both = _rows(_monitor())
    worker = _rows(_monitor(works=True))
    coordinator = _rows(monitor := _monitor(coordinates=True))
    # A coordinator serves the cluster's figures only once it has read them.
    assert monitor.coordinator is not None
    none = Counter[str]()
    monitor.coordinator.cluster_stats = ClusterStats({}, {}, none, none, {}, 1, none, [])
    monitor.coordinator.condition = Condition()
    yield "# Metrics"
    yield "[Monitoring](monitoring.md) says how to serve these, and how to add them up."
    for heading, rows in {
        "The cluster's, from every coordinator": _rows(monitor) - coordinator,
        "Each coordinator's own": coordinator - both,
        "Each worker's own": worker - both,
        "From both roles": both,
    }.items():
        yield f"## {heading}"
        yield table(_HEADINGS, sorted(rows))
    yield "On Linux the usual `process_*` metrics are there too."


def _monitor(*, coordinates: bool = False, works: bool = False) -> Monitor:
    return Monitor(cast(Any, None), coordinates=coordinates, works=works, store_disk=None)


def _rows(monitor: Monitor) -> set[_Row]:
    return {
        (
            code(family.name + "_total" * (family.type == "counter")),
            family.type,
            code(*_labels(collector, family)),
            escaped(family.documentation),
        )
        for collector in monitor._registry._collector_to_names
        for family in collector.collect()
        if family.name.startswith("acpq_")
    }


def _labels(collector: object, family: object) -> Iterable[str]:
    """A metric with no sample yet shows its labels only in this private attribute."""
    return getattr(collector, "_labelnames", None) or getattr(family, "_labelnames", ())
