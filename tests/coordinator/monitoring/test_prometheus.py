"""What is shipped for Prometheus and Grafana, against a cluster that did known work."""

import re
import shutil

import pytest
import yaml

from tests.coordinator.monitoring import prometheus
from tests.coordinator.monitoring.prometheus import panel_queries, promtool
from tests.coordinator.monitoring.scraping import free_port, get
from tests.rig.secured import SecuredCluster
from tests.rig.user import script
from tests.rig.waiting import eventually
from tests.system.cluster.deployments import DEPLOY, ROOT, compose_model

pytestmark = pytest.mark.anyio

PAID = script(
    {"permission": "Run", "kind": "execute"},
    {"permission": "Edit"},
    {"cost": 0.25},
    {"usage": {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120}},
)
FLOW = """
    from acpq import Flow

    flow = Flow("gated")

    @flow.compute
    def check(ctx):
        assert ctx.input == "good"

    @flow.checkpoint
    def gate(ctx):
        return "go on?"

    flow.edge(check, gate)
"""
WORK = {
    "max by (status) (acpq_runs_total)": {
        "completed": 4,
        "failed": 1,
        "cancelled": 1,
        "timed_out": 1,
    },
    'sum by (kind, outcome) (acpq_jobs_total{kind!="checkpoint"}) > 0': {
        "prompt ok": 4,
        "prompt cancelled": 1,
        "compute ok": 1,
        "compute failed": 1,
    },
    "sum(acpq_job_wait_seconds_count)": {"": 8},
    "sum(acpq_job_duration_seconds_count)": {"": 8},
    "sum(acpq_cost_dollars_total)": {"": 1.5},
    "sum by (direction) (acpq_tokens_total)": {"input": 400, "output": 80},
    "sum by (decision) (acpq_permission_decisions_total)": {"allowed": 4, "denied": 4},
    "sum by (outcome) (acpq_loop_ticks_total) > 0": {"completed": 2},
    "sum(acpq_loop_tick_lateness_seconds_count)": {"": 2},
    "max by (kind) (acpq_approvals_pending)": {"checkpoint": 1, "permission": 0, "login": 0},
    "max by (queue) (acpq_queue_depth) > 0": {},
    "sum by (state) (acpq_worker_slots)": {"busy": 0, "free": 3},
    "sum(acpq_agent_processes)": {"": 1},
    "sum(acpq_agent_startup_seconds_count)": {"": 1},
    "sum(acpq_lost_attempts_total)": {"": 0},
}


async def test_totals_equal_the_work_through_a_coordinators_death(tmp_path, nats_server):
    first, second, working = ports = [free_port() for _ in range(3)]
    with (
        prometheus.running(tmp_path, coordinator=[first, second], worker=[working]) as server,
        SecuredCluster(tmp_path, nats_server, ACPQ_LEASE="10s") as cluster,
    ):

        async def shows(query, expected):
            await eventually(lambda: server.values(query) == expected, f"{query} to be {expected}")

        user = cluster.user
        doomed = cluster.coordinator("--metrics-port", str(first))
        cluster.worker("--metrics-port", str(working), "--slots", "3").ready()
        await shows("count(acpq_runs_total or acpq_worker_slots)", {"": 6})
        flow = user.write("flow.py", FLOW)
        async with user.client() as client:
            options = user.options() | {"policy": {"autoApprove": ["execute"]}}
            for _ in range(2):
                await (await client.exec(PAID, **options)).result()
            await (await client.submit(flow, "bad", **options)).wait()
            await client.submit(flow, "good", **options)
            await eventually(client.approvals.list)
            long = await client.exec(script({"cost": 0.5}, {"hang": True}), **options)
            await shows("sum(acpq_cost_dollars_total)", {"": 1})
            await shows("sum by (state) (acpq_worker_slots)", {"busy": 1, "free": 2})

            doomed.kill()
            cluster.coordinator("--metrics-port", str(second)).ready()
            await shows(f'sum(acpq_runs_total{{instance="127.0.0.1:{second}"}})', {"": 3})
            await long.cancel()
            await (await client.loop(PAID, interval=0, max=2, **options)).result()
            nowhere = {"agent": options["agent"], "pool": "nobody", "timeout": 0.5}
            await client.exec("never taken", **nowhere)

        for query, expected in WORK.items():
            await shows(query, expected)
        for query in panel_queries():
            await eventually(lambda query=query: server.values(query), f"data for {query}")
        exported = set(server.api("label/__name__/values")) | {"acpq_store_limit_bytes"}
        for rule in prometheus.rules():
            server.values(rule["expr"])
            assert set(re.findall(r"acpq[_:][\w:]+", rule["expr"])) <= exported
        (group,) = server.api("rules")["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}

        pages = [get(port, "/metrics")[1] for port in ports[1:]]
        for page in pages:
            promtool("check", "metrics", stdin=page)
            assert long.run_id not in page
        assert "acpq_runs_total" not in pages[1]
        names = set(re.findall(r"# TYPE (acpq_\w+)", "".join(pages))) | {"acpq_store_limit_bytes"}
        manual = (ROOT / "docs/reference/generated/metrics.md").read_text()
        assert names == set(re.findall(r"^\| `(acpq_\w+)", manual, re.MULTILINE))


def test_every_alert_passes_its_test_and_says_what_to_do():
    promtool("check", "config", DEPLOY / "prometheus/prometheus.yml")
    promtool("test", "rules", tests := DEPLOY / "prometheus/rules.test.yml")
    cases = [c for t in yaml.safe_load(tests.read_text())["tests"] for c in t["alert_rule_test"]]
    alerts = [rule for rule in prometheus.rules() if "alert" in rule]
    assert {rule["alert"] for rule in alerts} == {c["alertname"] for c in cases if c["exp_alerts"]}
    assert all(rule["annotations"]["action"] for rule in alerts)


def test_compose_joins_the_roles_prometheus_and_grafana(tmp_path):
    services = compose_model(tmp_path)["services"]
    shutil.copytree(DEPLOY, tmp_path / "deploy")

    def mounted(service, path):
        (volume,) = [v for v in services[service]["volumes"] if path.startswith(v["target"])]
        return tmp_path / path.replace(volume["target"], volume["source"])

    config = yaml.safe_load(mounted("prometheus", "/etc/prometheus/prometheus.yml").read_text())
    for job in config["scrape_configs"]:
        (found,) = job["dns_sd_configs"]
        line = " ".join(services[found["names"][0]]["command"])
        assert f"--metrics-port {found['port']} --metrics-host 0.0.0.0" in line
    provisioning = mounted("grafana", "/etc/grafana/provisioning")
    files = {f.parent.name: yaml.safe_load(f.read_text()) for f in provisioning.glob("*/*.yml")}
    (source,), (provider,) = files["datasources"]["datasources"], files["dashboards"]["providers"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    assert len(list(mounted("grafana", provider["options"]["path"]).glob("*.json"))) == 3
    panels = [panel for dashboard in prometheus.dashboards() for panel in dashboard["panels"]]
    assert {panel["datasource"]["uid"] for panel in panels} == {source["uid"]}
    assert {p["host_ip"] for s in services.values() for p in s.get("ports", ())} == {"127.0.0.1"}
