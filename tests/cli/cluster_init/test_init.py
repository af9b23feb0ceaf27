"""`acpq cluster init`."""

import re
import stat
import subprocess
from contextlib import ExitStack

import pytest

from acpq.errors import UsageError
from acpq_cli.cluster_init.files import write_cluster
from acpq_cli.cluster_init.nodes import parse_nodes
from tests.rig.secured import Service, loopback_brokers
from tests.rig.user import User, clean_environment
from tests.rig.waiting import assert_no_process_left, wait_until


@pytest.fixture
def admin(tmp_path, nats_server):
    env = clean_environment(tmp_path / "home", ACPQ_NATS_SERVER=str(nats_server))
    return User(env, tmp_path)


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_the_commands_that_it_prints_make_a_cluster(admin, tmp_path, nats_server):
    told = admin("cluster", "init", "mön $cluster", "--broker", *loopback_brokers(1))
    config = (admin.cwd / "mön $cluster/broker-1/nats.conf").read_text()
    assert "sync_interval: always" in config
    broker, coordinator, worker, *client = re.findall(r"^  (.*)", told.stdout, re.MULTILINE)
    programs = f"{nats_server.parent}:{admin.agent().split()[0].rpartition('/')[0]}"
    place = {"cwd": admin.cwd, "env": admin.env | {"PATH": f"{programs}:{admin.env['PATH']}"}}
    with ExitStack() as stack:
        stack.callback(assert_no_process_left, admin.home)

        def start(name, line, ready):
            line = re.sub(r"(?<= )(?=nats-server |acpq (coordinator|worker)$)", "exec ", line)
            service = Service(["bash", "-c", line], tmp_path / name, ready, **place)
            stack.callback(service.kill)
            return service.start()

        start("broker", broker, "Server is ready").ready()
        early, working = start("early", "\n".join(client), ""), start("worker", worker, " slots")
        assert early.process.wait() == 1
        assert "no streams yet; start `acpq coordinator`" in early.said()
        wait_until(lambda: "no streams yet" in working.said())
        start("coordinator", coordinator, "coordinating on").ready()
        working.ready()
        listing = start("client", "\n".join(client), "")
        assert listing.process.wait() == 0
        assert "serving" in listing.said()


def test_three_brokers_get_private_files_that_the_server_accepts(admin, nats_server):
    hosts = ["--broker=A.example", "--broker=192.0.2.7:5000", "--broker=[2001:db8::1]"]
    made = admin("cluster", "init", "deep/cluster", *hosts, "--format", "json").json
    urls = ["tls://a.example:4222", "tls://192.0.2.7:5000", "tls://[2001:db8::1]:4222"]
    assert [broker["url"] for broker in made["brokers"]] == urls
    directory = admin.cwd / "deep/cluster"
    for path in [directory, *directory.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
    for broker in made["brokers"]:
        check = [nats_server, "-t", "--config", "nats.conf"]
        subprocess.run(check, cwd=broker["directory"], check=True, capture_output=True)
    keys = [path.name for path, text in contents(directory).items() if b"PRIVATE KEY" in text]
    assert keys == ["key.pem"] * 3


def test_it_never_overwrites(tmp_path):
    nodes = parse_nodes(["localhost"])
    (tmp_path / "empty").mkdir()
    write_cluster(tmp_path / "empty", nodes, sync=True)
    before = contents(tmp_path)
    for taken in ("empty", "empty/client.json"):
        with pytest.raises(UsageError, match="nothing is overwritten"):
            write_cluster(tmp_path / taken, nodes, sync=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("brokers", "message"),
    [
        (["a", "b"], "one broker or three"),
        (["a", "a", "b"], "share a port"),
        (["a:4222", "a:6222", "b"], "share a port"),
        (["localhost", "a", "b"], "on loopback"),
        (["0.0.0.0"], "nobody can connect"),
        *[([bad], "is not valid") for bad in ("", 'a"\nb', "nats://a", "a:0", "a:65000", "[1:]")],
    ],
)
def test_bad_addresses_are_refused(brokers, message):
    with pytest.raises(UsageError, match=message):
        parse_nodes(brokers)
