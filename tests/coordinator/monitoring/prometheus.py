"""A real Prometheus on the shipped configuration, and the queries that are shipped for it."""

import json
import math
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
import yaml

from tests.coordinator.monitoring.scraping import free_port, get
from tests.rig import tools
from tests.system.cluster.deployments import DEPLOY


def program(name):
    try:
        return tools.install("prometheus") / name
    except tools.ToolMissing as missing:
        pytest.skip(str(missing))


def promtool(*arguments, stdin=""):
    done = subprocess.run(
        [program("promtool"), *arguments], input=stdin, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def dashboards():
    return [json.loads(path.read_text()) for path in DEPLOY.glob("grafana/dashboards/*.json")]


def panel_queries():
    """With Grafana's variables filled in."""
    return [
        target["expr"].replace("$__rate_interval", "5m").replace("$__range", "24h")
        for dashboard in dashboards()
        for panel in dashboard["panels"]
        for target in panel["targets"]
    ]


def rules():
    (group,) = yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())["groups"]
    return group["rules"]


class Prometheus:
    def __init__(self, port):
        self.port = port

    def api(self, path, **arguments):
        status, text = get(self.port, f"/api/v1/{path}?{urlencode(arguments)}")
        assert status in (200, 503, None), f"{arguments}: {text}"
        return json.loads(text)["data"] if status == 200 else {}

    def values(self, query):
        """Each series' value under its labels' values, leaving out what is not a number."""
        series = self.api("query", query=query).get("result", ())
        found = {" ".join(s["metric"].values()): float(s["value"][1]) for s in series}
        return {labels: value for labels, value in found.items() if math.isfinite(value)}


@contextmanager
def running(directory, **ports):
    """Only the targets and the intervals differ from the shipped configuration."""
    home = shutil.copytree(DEPLOY / "prometheus", directory / "prometheus")
    config = yaml.safe_load((home / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    for job in config["scrape_configs"]:
        ((role,),) = [found["names"] for found in job.pop("dns_sd_configs")]
        job["static_configs"] = [{"targets": [f"127.0.0.1:{port}" for port in ports[role]]}]
    (home / "prometheus.yml").write_text(yaml.safe_dump(config))
    port = free_port()
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    argv = [program("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"]
    with (home / "log").open("wb") as log:
        process = subprocess.Popen(argv, cwd=home, env={}, stdout=log, stderr=log)
    try:
        yield Prometheus(port)
    finally:
        process.kill()
        process.wait()
