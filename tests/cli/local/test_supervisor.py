"""The supervisor, its locks and the broker's configuration, with a stand-in for the node."""

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import psutil
import pytest

from acpq.cluster import local
from acpq.cluster.local import Endpoint, LocalClusterFiles, attach, status, stop
from acpq.config.home import Home, write_private
from acpq.errors import AcpqError, NewerFormatError, UsageError
from acpq_cli.local import log, probe
from acpq_cli.local.start import up
from tests.rig.brokers import Broker, chosen_binary

NODE = """
import json, os, select, signal, sys
from acpq.config.home import Home
from acpq.cluster.local import status
from acpq_cli.local import supervisor_pipe

home = Home.current()
def tell(name, **facts):
    with open(home.path / name, "a") as file:
        file.write(json.dumps(facts) + "\\n")

def leave(*_):
    tell("ends", had_broker="broker" in status(home).pids)
    os._exit(0)

signal.signal(signal.SIGTERM, leave)
signal.signal(signal.SIGUSR1, lambda *_: supervisor_pipe.report("idle"))
if "--die" in sys.argv:
    sys.exit("no good")
url = supervisor_pipe.endpoint().url
if activity := os.environ.get("ACPQ_TEST_ACTIVITY"):
    supervisor_pipe.report(activity)
tell("starts", url=url, args=sys.argv[1:], crash_at=os.environ.get("ACPQ_CRASH_AT"))
select.select([supervisor_pipe.supervisor_gone()], [], [])
tell("orphaned")
while True:
    signal.pause()
"""
NODE_ARGV = [sys.executable, "-P", "-c", NODE]
UP = f"""
import sys
from acpq.errors import AcpqError
from acpq.config.home import Home
from acpq_cli.local.start import up

print("note: starting", file=sys.stderr)
try:
    up(Home.current(), [], {NODE_ARGV!r})
except AcpqError as error:
    print(error, file=sys.stderr)
    sys.exit(error.exit_code)
"""


@pytest.fixture
def home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Home]:
    monkeypatch.setenv("ACPQ_NATS_SERVER", str(chosen_binary()))
    monkeypatch.setenv("ACPQ_HOME", str(tmp_path / 'a "home" of $USER\'s, é'))
    monkeypatch.setenv("ACPQ_TEST_ACTIVITY", "idle")
    monkeypatch.delenv("ACPQ_SYNC", raising=False)
    monkeypatch.setattr(local, "UP_ARGV", [sys.executable, "-P", "-c", UP])
    home = Home.current()
    yield home
    stop(home)
    until(lambda: not processes(home))


def until(fact: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not fact():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def processes(home: Home) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["environ", "status"])
        if (process.info["environ"] or {}).get("ACPQ_HOME") == str(home.path)
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


def told(home: Home, name: str, count: int = 1) -> list[dict[str, Any]]:
    path = home.path / name
    until(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [json.loads(line) for line in path.read_text().splitlines()]


def visit(home: Home) -> Endpoint:
    with attach(home) as endpoint:
        assert endpoint
        assert answer(port_of(endpoint), endpoint.token) == b"PONG"
        return endpoint


def port_of(endpoint: Endpoint) -> int:
    return int(endpoint.url.rpartition(":")[2])


def answer(port: int, token: str) -> bytes:
    with socket.create_connection(("127.0.0.1", port), 10) as peer, peer.makefile("rb") as lines:
        info = json.loads(lines.readline().removeprefix(b"INFO"))
        assert (info["host"], info["jetstream"], info["max_payload"]) == ("127.0.0.1", True, 2**20)
        hello = json.dumps({"auth_token": token, "verbose": False})
        peer.sendall(f"CONNECT {hello}\r\nPING\r\n".encode())
        return lines.readline().strip()


def edit_record(home: Home, **changes: object) -> None:
    path = LocalClusterFiles(home).record
    write_private(path, json.dumps(json.loads(path.read_text()) | changes).encode())


def test_racing_first_uses_agree_on_the_host_id(home: Home) -> None:
    with ThreadPoolExecutor(8) as pool:
        (host_id,) = set(pool.map(lambda _: Home.current().host_id, range(8)))
    assert len(host_id) == 12
    assert home.path.stat().st_mode & 0o777 == 0o700


def test_many_first_commands_start_one_cluster(
    home: Home, capsys: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    assert not status(home).running
    with ThreadPoolExecutor(8) as pool:
        (endpoint,) = set(pool.map(visit, [home] * 8))
    assert capsys.readouterr().err == "note: starting\n"
    assert not up(home, [], NODE_ARGV)
    monkeypatch.delattr(subprocess, "Popen")
    assert visit(home) == endpoint


def test_the_token_is_needed_and_kept_private(home: Home) -> None:
    endpoint = visit(home)
    assert b"Authorization" in answer(port_of(endpoint), "wrong")
    for process in processes(home):
        assert endpoint.token not in str((process.cmdline(), process.environ()))
    files = LocalClusterFiles(home)
    assert endpoint.token not in files.log.read_text() + repr(endpoint)
    assert {p.stat().st_mode & 0o077 for p in files.directory.iterdir() if p.is_file()} == {0}
    assert (files.directory / "store" / "jetstream").is_dir()


@pytest.mark.parametrize("starter", [("-c", UP), local.UP_ARGV[2:]], ids=["spawned", "forked"])
def test_it_keeps_no_descriptor_of_its_starter(home: Home, starter: tuple[str, ...]) -> None:
    reader, writer = os.pipe()
    argv = [sys.executable, "-P", *starter]
    subprocess.run(argv, capture_output=True, pass_fds=[writer], check=True, timeout=30)
    assert LocalClusterFiles(home).change.owner() is None
    supervisor = psutil.Process(status(home).pids["supervisor"])
    assert (supervisor.cwd(), os.getsid(supervisor.pid)) == ("/", supervisor.pid)
    os.close(writer)
    os.set_blocking(reader, False)
    with open(reader, "rb") as pipe:
        assert pipe.read() == b""


@pytest.mark.parametrize("setting", ["", "0"])
def test_it_syncs_unless_told(home: Home, monkeypatch: pytest.MonkeyPatch, setting: str) -> None:
    monkeypatch.setenv("ACPQ_SYNC", setting)
    up(home, [], NODE_ARGV)
    expected = setting != "0"
    configuration = (LocalClusterFiles(home).directory / "nats.conf").read_text()
    assert status(home).syncs == expected == ("sync_interval: always" in configuration)


def test_killed_parts_come_back(home: Home, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ACPQ_CRASH_AT", "somewhere")
    endpoint = visit(home)
    told(home, "starts")
    before = status(home).pids
    os.kill(before["broker"], signal.SIGKILL)
    os.kill(before["node"], signal.SIGKILL)
    assert [start["crash_at"] for start in told(home, "starts", 2)] == ["somewhere", None]
    assert visit(home) == endpoint
    assert status(home).pids.items() & before.items() == {("supervisor", before["supervisor"])}


def test_a_frozen_broker_is_restarted(home: Home) -> None:
    endpoint = visit(home)
    frozen = status(home).pids["broker"]
    os.kill(frozen, signal.SIGSTOP)
    until(lambda: status(home).pids.get("broker") not in (None, frozen))
    assert visit(home) == endpoint
    assert not psutil.pid_exists(frozen)
    assert status(home).log.read_text().count("the broker does not answer") == 1


def test_a_broker_that_answers_is_left_alone(tmp_path: Path, monkeypatch) -> None:
    monkeypatch.setattr(probe, "_CHECK_SECONDS", 0)
    with (
        Broker(tmp_path, chosen_binary()) as broker,
        closing(probe.BrokerProbe(broker.port, broker.token)) as asking,
    ):

        def has_answer() -> bool:
            ready = select.select([asking._socket], [], [], 0)[0]
            return bool(ready) and b"MSG " in ready[0].recv(65536, socket.MSG_PEEK)

        asking.start_asking()
        for _ in range(20):
            until(has_answer)
            assert not asking.is_hung()


def test_a_node_that_dies_at_once_is_retried_ever_more_slowly(home: Home) -> None:
    began = time.monotonic()
    up(home, ["--die"], NODE_ARGV)
    until(lambda: status(home).log.read_text().count("node: no good") >= 5)
    assert time.monotonic() - began > 0.1 + 0.2 + 0.4 + 0.8


def test_stop_ends_the_node_first_and_forgets_its_flags(home: Home) -> None:
    up(home, ["--slots", "2"], NODE_ARGV)
    endpoint = visit(home)
    told(home, "starts")
    assert stop(home)
    assert told(home, "ends") == [{"had_broker": True}]
    assert (status(home).running, status(home).pids, stop(home)) == (False, {}, False)
    assert visit(home) == endpoint
    assert [start["args"] for start in told(home, "starts", 2)] == [["--slots", "2"], []]


def test_a_taken_port_is_given_up_with_its_token(home: Home) -> None:
    before = visit(home)
    stop(home)
    with socket.create_server(("127.0.0.1", port_of(before))):
        assert not set(visit(home)) & set(before)


def test_nothing_lingers_after_the_supervisor_is_killed(home: Home) -> None:
    visit(home)
    told(home, "starts")
    os.kill(status(home).pids["supervisor"], signal.SIGKILL)
    until(lambda: not processes(home))
    assert told(home, "orphaned")
    assert told(home, "ends") == [{"had_broker": True}]


@pytest.mark.parametrize("command", [visit, stop])
def test_the_next_command_clears_leftovers(home: Home, command: Callable[[Home], object]) -> None:
    visit(home)
    before = status(home).pids
    (reaper,) = (process for process in processes(home) if process.pid not in before.values())
    reaper.kill()
    os.kill(before["supervisor"], signal.SIGKILL)
    until(lambda: not status(home).running)
    command(home)
    assert not set(before.values()) & set(status(home).pids.values())


def test_a_stale_pid_is_not_believed(home: Home) -> None:
    LocalClusterFiles(home).supervisor.path.write_text(str(os.getpid()))
    assert not status(home).running
    assert not stop(home)


def test_it_ends_when_its_home_is_deleted(home: Home, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ACPQ_IDLE_STOP", "1")
    monkeypatch.setenv("ACPQ_TEST_ACTIVITY", "busy")
    visit(home)
    told(home, "starts")
    shutil.rmtree(LocalClusterFiles(home).directory)
    until(lambda: not processes(home))


@pytest.mark.parametrize("activity", ["", "busy", "scheduled", "idle"])
def test_it_stops_only_when_idle_and_alone(
    home: Home, monkeypatch: pytest.MonkeyPatch, activity: str
) -> None:
    monkeypatch.setenv("ACPQ_IDLE_STOP", "0.2")
    monkeypatch.setenv("ACPQ_TEST_ACTIVITY", activity)
    with attach(home):
        told(home, "starts")
        if activity == "idle":
            time.sleep(0.6)
            assert status(home).running
    if activity != "idle":
        time.sleep(0.6)
        os.kill(status(home).pids["node"], signal.SIGUSR1)
    until(lambda: not processes(home))


@pytest.mark.parametrize(
    ("activity", "recorded", "restarts"),
    [
        ("idle", {"version": "0.0.1"}, True),
        ("scheduled", {"python_prefix": "/elsewhere"}, True),
        ("idle", {"broker_version": "2.9.10"}, True),
        ("busy", {"version": "0.0.1"}, False),
        ("idle", {"version": "999.0"}, False),
        ("idle", {"python_version": "3.999.0"}, False),
    ],
)
def test_an_upgrade_restarts_an_unused_cluster(
    home: Home,
    monkeypatch: pytest.MonkeyPatch,
    activity: str,
    recorded: dict[str, str],
    restarts: bool,
) -> None:
    monkeypatch.setenv("ACPQ_TEST_ACTIVITY", activity)
    up(home, ["--slots", "2"], NODE_ARGV)
    told(home, "starts")
    before = status(home).pids
    with attach(home) as endpoint:
        edit_record(home, **recorded)
        visit(home)
        assert status(home).pids == before
    assert visit(home) == endpoint
    assert (status(home).pids != before) == restarts
    assert told(home, "starts", 1 + restarts)[-1]["args"] == ["--slots", "2"]


def test_a_newer_format_is_refused(home: Home) -> None:
    LocalClusterFiles(home).record.write_text('{"format": 999}')
    with pytest.raises(NewerFormatError):
        visit(home)


def test_a_broker_that_cannot_start_says_why(home: Home) -> None:
    LocalClusterFiles(home).store.mkdir()
    (LocalClusterFiles(home).store / "jetstream").write_text("in the way")
    with pytest.raises(AcpqError, match=r"^nats-server did not start \(.*directory.*\); see .*$"):
        visit(home)
    assert status(home).pids == {}


@pytest.mark.parametrize("name", ["ACPQ_NATS_SERVER", "ACPQ_IDLE_STOP"])
def test_a_bad_setting_is_named(home: Home, monkeypatch: pytest.MonkeyPatch, name: str) -> None:
    monkeypatch.setenv(name, "no-such-thing")
    with pytest.raises(UsageError, match=f"^{name}[= ]"):
        visit(home)


def test_the_log_is_bounded_and_inert(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(log, "MAX_BYTES", 1000)
    for number in range(200):
        log.append(tmp_path / "log", "node", [f"\x1b[2J {number}"])
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 2200
    assert (tmp_path / "log").read_text().endswith("node: \\x1b[2J 199\n")


def test_the_rig_restarts_a_broker_on_its_port(tmp_path: Path) -> None:
    with Broker(tmp_path, chosen_binary(), max_file_store=2**20) as broker:
        url = broker.url
        for end in (broker.kill, broker.stop):
            end()
            broker.start()
            assert (broker.url, answer(broker.port, broker.token)) == (url, b"PONG")
        assert "1.00 MB" in broker.log.read_text()
