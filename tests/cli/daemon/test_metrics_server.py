"""A metrics port: health, queues, and bad input."""

import json
import signal
import socket

import psutil
import pytest

from tests.coordinator.monitoring.scraping import free_port, get, is_ready, scrape, shows
from tests.rig.user import script
from tests.rig.waiting import eventually, wait_until

pytestmark = pytest.mark.anyio


def status_line(port, request):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        connection.sendall(request)
        return connection.makefile("rb").readline().decode()


def test_health_follows_the_broker_and_bad_requests_change_nothing(cluster):
    port = free_port()
    cluster.broker.kill()
    role = cluster.coordinator("--metrics-port", port, wait=False)
    wait_until(lambda: get(port, "/healthz")[0] == 503)
    cluster.broker.start()
    wait_until(lambda: is_ready(port))
    listening = [c.laddr for c in psutil.Process(role.pid).net_connections() if not c.raddr]
    assert listening == [("127.0.0.1", port)]

    with socket.create_connection(("127.0.0.1", port)):  # It says nothing, and holds up nobody.
        assert get(port, "/")[0] == 404
        assert " 400 " in status_line(port, b"\xff nonsense of many words\r\n\r\n")
        assert " 414 " in status_line(port, b"GET /" + b"x" * 65532)
        huge = b"POST /metrics HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n"
        assert " 501 " in status_line(port, huge)
        wait_until(lambda: shows(port, {"acpq_broker_up": 1, "acpq_broker_reconnects_total": 0}))

    cluster.broker.process.send_signal(signal.SIGSTOP)
    assert get(port, "/healthz") == (503, "the broker does not answer\n")
    cluster.broker.kill()
    assert get(port, "/readyz")[0] == 503
    during = scrape(port)
    assert during["acpq_broker_up"] == 0
    assert "acpq_runs_total completed" not in during
    cluster.broker.start()
    wait_until(lambda: shows(port, {"acpq_broker_reconnects_total": 1, "acpq_broker_up": 1}))

    for command in ("coordinator", "worker"):
        refusal = cluster.user(command, "--metrics-port", port, code=2).error
        assert f"port {port} is in use" in refusal
    assert get(port, "/healthz") == (200, "ok\n")


async def test_queues_follow_a_workers_coming_and_dying(cluster):
    user, port, own = cluster.user, free_port(), free_port()
    coordinator = cluster.coordinator("--metrics-port", port, "--log-format", "json")

    async def queue_shows(depth, unserved):
        expected = {
            "acpq_queue_depth pool-gpu": depth,
            "acpq_queue_unserved_jobs pool-gpu": unserved,
        }
        await eventually(lambda: shows(port, expected), str(expected))

    async with user.client() as client:
        options = {"agent": user.agent(), "pool": "gpu", "non_interactive_permissions": "wait"}
        # The first gives up its slot while it waits for an answer, and the second keeps it.
        steps = [{"permission": "Edit"}, *[{"hang": True}] * 3]
        runs = [await client.exec(script(step), **options) for step in steps]
        await queue_shows(4, 4)
        await eventually(lambda: scrape(port).get("acpq_queue_oldest_job_age_seconds pool-gpu"))
        worker = cluster.worker("--pool", "gpu", "--slots", 1, "--metrics-port", own)
        await queue_shows(2, 0)
        await eventually(lambda: shows(port, {"acpq_approvals_pending permission": 1}))
        await runs[3].cancel()
        await queue_shows(1, 0)
        await eventually(lambda: is_ready(own))

        worker.terminate()
        await eventually(lambda: "takes no jobs" in get(own, "/readyz")[1])
        await queue_shows(1, 1)
        worker.kill()
        await queue_shows(3, 3)
        await eventually(lambda: shows(port, {"acpq_approvals_pending permission": 0}))
        await eventually(lambda: shows(port, {"acpq_lost_attempts_total": 2}))
        await runs[1].cancel()
        await runs[2].cancel()
        await queue_shows(1, 1)
        cluster.worker("--pool", "gpu")
        after = {"acpq_lost_attempts_total": 2, "acpq_approvals_pending permission": 1}
        await eventually(lambda: len(user.agent_events("turn_start")) == 3)
        await eventually(lambda: shows(port, after))

    records = [json.loads(line) for line in coordinator.log.read_text().splitlines()]
    losses = [record for record in records if record["message"] == "an attempt was lost"]
    assert sorted(each["run"] for each in losses) == sorted(run.run_id for run in runs[:2])
    (lost,) = [each for each in losses if each["run"] == runs[0].run_id]
    assert (lost["level"], lost["run"]) == ("warning", runs[0].run_id)
    assert lost["job"].startswith(f"{runs[0].run_id}.")
