"""The local cluster: its metrics port, its log, and a node that cannot start."""

import json
import socket

from acpq_cli.daemon.logs import as_text
from acpq_cli.local import log
from acpq_cli.local.log_reader import LogReader
from tests.coordinator.monitoring.scraping import free_port, is_ready, scrape, shows
from tests.rig.waiting import wait_until

BREAKAGE = """
import os, sys

if "acpq_cli.local.node" in sys.orig_argv and os.path.exists(__file__ + ".broken"):
    import acpq_cli.daemon.roles

    async def run_roles(*_, **__):
        raise RuntimeError("a library is damaged")

    acpq_cli.daemon.roles.run_roles = run_roles
"""


def test_up_serves_metrics_and_logs_name_the_run(sole_user):
    user, port = sole_user, free_port()
    with socket.create_server(("127.0.0.1", port)):
        assert f"port {port} is in use" in user("up", "--metrics-port", port, code=2).error
    assert "--metrics-port too" in user("up", "--metrics-host", "127.0.0.1", code=2).error
    user("up", "--metrics-port", port)
    wait_until(lambda: is_ready(port))
    following = user.start("logs", "--follow", "--format", "json")
    assert json.loads(following.stdout.readline())["logger"] == "supervisor"

    user("--agent", user.agent(), "exec", "a secret prompt")
    wait_until(
        lambda: shows(port, {"acpq_runs_total completed": 1, "acpq_jobs_total prompt ok": 1})
    )
    wait_until(lambda: scrape(port).get("acpq_store_limit_bytes"))
    run = next(r["run"] for r in map(json.loads, following.stdout) if "status" in r)
    job, ending = user("logs", "--run", run[:5]).stdout.splitlines()
    assert f"info acpq.worker: a job ended run={run} job={run}.1 " in job
    assert ending.endswith(f"a run ended run={run} status=completed")
    assert "secret" not in (user.home / "local/cluster.log").read_text()


def test_a_node_that_always_crashes_fails_commands_with_the_cause(sole_user):
    user = sole_user
    hook = user.write("hook/sitecustomize.py", BREAKAGE)
    broken = user.write("hook/sitecustomize.py.broken", "")
    line = ("--agent", user.agent(), "exec")
    error = user(*line, "given up", env={"PYTHONPATH": str(hook.parent)}, code=1).error
    assert "crash at every start (RuntimeError: a library is damaged); see `acpq logs`" in error
    assert "error node: RuntimeError: a library is damaged" in user("logs").stdout

    broken.unlink()
    wait_until(lambda: not (user.home / "local/node-failure").exists())
    user(*line, "hello")
    statuses = [run["status"] for run in user("runs", "--format", "json").json]
    assert statuses in (["completed"], ["completed", "cancelled"])
    (user.home / "local/cluster.log").unlink()  # The fixture refuses a log with a traceback.


def test_following_the_log_gives_each_line_once_across_rotations(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "MAX_BYTES", 400)
    reader, seen = LogReader(tmp_path / "log"), []
    assert reader.read() == []
    for number in range(99):
        log.append(tmp_path / "log", "supervisor", [str(number)])
        seen += reader.read() if number % 3 == 2 else []
    assert [entry["message"] for entry in seen] == [str(number) for number in range(99)]


def test_text_in_a_record_stays_text(tmp_path):
    record = {"time": "T", "level": "info", "logger": "acpq", "message": "\x1b[2J\nforged \udc80"}
    log.append(tmp_path / "log", "node", [json.dumps(record), "[1]"])
    first, second = LogReader(tmp_path / "log").read()
    assert as_text(first) == "T info acpq: \\x1b[2J\n  forged \ufffd"
    assert (second["level"], second["message"]) == ("error", "[1]")
