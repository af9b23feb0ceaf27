"""The cluster's stored totals: each dollar once, through crashes, repeats and cleaning."""

import signal
import time
from datetime import UTC, date, datetime

import pytest

from acpq.bus.layout import COSTS
from acpq.bus.records import ceilings, costs
from acpq.wire.ceilings import Ceiling
from acpq.wire.costs import CostEntry, CostLabels
from acpq.wire.jobs import JobResult
from acpq.wire.outcomes import Usage
from acpq_worker.jobs.cost_writer import CostWriter
from tests.rig.user import script
from tests.rig.waiting import eventually
from tests.system.facts import store_of

pytestmark = pytest.mark.anyio


async def test_a_dollar_is_counted_once_across_a_lost_worker_and_cleaning(cluster, monkeypatch):
    monkeypatch.setenv("ACPQ_OWNER", "ada@lab")
    user = cluster.user
    cluster.coordinator()
    # Each turn writes once as it starts and once for its cost. The run never hears of that cost.
    doomed = cluster.worker(ACPQ_CRASH_AT="worker.counted:4")
    async with user.client() as client, store_of(cluster) as store:
        options = user.options()
        await (await client.session(script({"cost": 1}, "a"), **options)).result()
        steps = script({"cost": 0.5}, {"wait_for": "go"}, "b")
        handle = await client.session(steps, **options)
        assert await eventually(doomed.poll) == -signal.SIGKILL
        assert (await client.cost()).total.cost == 1.5
        user.write("go", "")
        cluster.worker()
        assert (await handle.result()).usage.cost == 1
        estimated = {"model": "gpt-5", "token_count": {"outputTokens": 100_000}}
        for steps in ([{"meta": {"quota": {"model_usage": [estimated]}}}, "c"], ["unknown"]):
            await (await client.exec(script(*steps), **user.options())).result()
        before = await client.cost(by="name")
        assert [(row.key, row.usage.cost) for row in before.rows] == [("prompt", 2), ("exec", 1)]
        assert (before.total.estimated_cost, before.total.turns_without_cost) == (1, 1)
        assert (await client.cost(by="owner")).rows[0].key == "ada@lab"
        await client.clean()
        assert await client.runs() == []
        await eventually(lambda: has_no_entries(store))
        assert await client.cost(by="name") == before
    rows = [line.split() for line in user("cost", "--by", "model").stdout.splitlines()]
    assert rows[1:] == [["small", "~$3.00+"], ["total", "~$3.00+"]]
    assert user("cost", "--since", "2999-01-01", "--json").json["total"] == {"cost": 0}
    assert "--since cannot be 'soon'" in user("cost", "--since", "soon", code=2).error


async def has_no_entries(store):
    return not await store.js.first(COSTS, ">")


async def test_repeated_and_late_writes_add_nothing(cluster):
    async with cluster.user.client() as client, store_of(cluster) as store:
        writer = CostWriter(store, "run.1")
        await writer.write(Usage(cost=1), None)
        # This writer does not know that the first write took effect.
        unaware = CostWriter(store, "run.1")
        await unaware.write(Usage(cost=1), None)
        await unaware.write(Usage(cost=3), None, awaits_cost=True)
        for _ in range(2):
            lost = await costs.close_if_lost(store, JobResult("run.1", "", "lost"))
            assert lost.usage == Usage(cost=3, turns_without_cost=1)
        await unaware.write(Usage(cost=4), None)
        assert (await client.cost()).total == lost.usage
        await costs.forget_entries(store, "run")
        await writer.write(Usage(cost=5), None)
        assert (await client.cost()).total == lost.usage


async def test_days_and_months_are_summed_in_any_time_zone(cluster, monkeypatch):
    moments = ["2025-01-31T18:10", "2025-01-31T18:20", "2025-02-01T01:00", "2025-03-01T00:00"]
    times = [datetime.fromisoformat(each).replace(tzinfo=UTC).timestamp() for each in moments]
    entries_after = costs._entries_after

    async def backdated(store, after):
        return [(entry, n, times[n - 1]) for entry, n, _ in await entries_after(store, after)]

    async def days(since, tz):
        return [(row.key, row.usage.cost) for row in (await client.cost(since=since, tz=tz)).rows]

    monkeypatch.setattr(costs, "_entries_after", backdated)
    async with cluster.user.client() as client, store_of(cluster) as store:
        for number in range(4):
            entry = CostEntry(CostLabels("a"), Usage(cost=2**number))
            await costs.append_entry(store, f"run.{number}", entry, 0)
        for _ in ("before the totals are stored", "and after"):
            in_utc = [("2025-01-31", 3), ("2025-02-01", 4), ("2025-03-01", 8)]
            assert await days(date(2025, 1, 1), "UTC") == in_utc
            # There, the day begins at 18:15 UTC.
            in_nepal = [("2025-02-01", 6), ("2025-03-01", 8)]
            assert await days(date(2025, 2, 1), "Asia/Kathmandu") == in_nepal
            await costs.forget_entries(store, "run")
        await ceilings.change_ceilings(store, lambda _: [Ceiling("monthly", 8, "Etc/GMT+1")])
        reader = ceilings.CeilingReader(store)
        for now, cost in ((times[3], 12), (times[3], 12), (time.time(), 0)):
            (use,), _ = await reader.read(now)
            assert use.cost == cost
