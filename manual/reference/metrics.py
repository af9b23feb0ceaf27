"""The metrics, collected from the roles' own registries, and the alerts of `deploy/`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, cast

import yaml

from acpq.history.views import Condition
from acpq_cli.daemon.monitor import Monitor
from acpq_coordinator.monitoring.cluster_stats import ClusterStats
from manual.reference.markdown import DOCS, code, escaped, require_same, table

_HEADINGS = ("Metric", "Type", "Labels", "Meaning")
_Row = tuple[str, str, str, str]
_NOTES = """\
- `queue` is `pool-NAME` or `workspace-NAME` for up to 50 names, and then `other`. Jobs for a
  certain host are under `hosts`, and jobs for a certain worker under `workers`.
- Steps that wait for their session, for a `Limit` or for
  [their run's turn](sharing.md#who-gets-a-free-slot) are not in a queue yet.
- `reason` is [that of the hold](limits.md#a-step-on-hold). A tick's `outcome` is its run's status,
  `skipped` or `missed`. A target whose last delivery failed has the `state` `failing`.
- `acpq_runs_total` also counts a loop's `--if`, `--until` and hook commands.
- `acpq_store_limit_bytes` is known only for the local cluster, from its free disk, and for a NATS
  account with a storage limit.
- `acpq_cost_dollars_total` rises during a turn, `acpq_job_wait_seconds` starts by the broker's
  clock, and `acpq_broker_up` is 1 while `/healthz` passes.
- A coordinator that cannot read the cluster's metrics leaves them out."""
_ALERTS = {
    "AcpqNoCoordinator": "No coordinator serves the cluster's metrics",
    "AcpqBrokerUnreachable": "A coordinator or a worker gets no answer from the broker",
    "AcpqQueueHasNoWorker": "Jobs wait in a queue that no worker serves",
    "AcpqNeedsAPerson": "The cluster's condition has a problem",
    "AcpqJobsWaitLong": "A queue's oldest job is over an hour old",
    "AcpqLoopLate": "A tick was missed, or started over 2 minutes late",
    "AcpqLoopFailing": "A loop's run failed or timed out in the last hour",
    "AcpqAttemptsLost": "An attempt was lost in the last 30 minutes",
    "AcpqStoreNearlyFull": "The store is over 80% of its limit, or of 40 GB if that is unknown",
    "AcpqSpendingHigh": "Agents spent over $20 in the last hour",
}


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
    yield from ("## Notes", _NOTES, "## Alerts", _alerts())


def _alerts() -> str:
    groups = yaml.safe_load((DOCS.parent / "deploy/prometheus/rules.yml").read_text())["groups"]
    rules = {rule["alert"]: rule for group in groups for rule in group["rules"] if "alert" in rule}
    require_same("alerts", rules, _ALERTS)
    rows = (
        (code(name), _ALERTS[name], rule.get("for", ""), escaped(rule["annotations"]["action"]))
        for name, rule in rules.items()
    )
    return table(("Alert", "Fires when", "For", "What to do"), rows)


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
