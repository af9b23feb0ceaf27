"""Credentials and TLS: what is let in, and how quickly and clearly the rest is refused."""

import base64
import json
import socket
import threading
import time
from contextlib import ExitStack
from urllib.parse import quote

import pytest

from acpq import Client
from acpq.bus.access import BrokerAddress
from acpq.bus.connection import open_connection
from acpq.cluster.address import configured_address
from acpq.errors import BrokerError, DeniedError, UsageError
from acpq_cli.cluster_init.certificates import Authority
from acpq_cli.local.broker import LISTENING_LINE, free_port
from tests.acpq.bus.creds import operator_mode
from tests.rig.secured import SecuredCluster, Service
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.anyio

SECRET = "s3cr/t p@ss,é"
QUOTED = quote(SECRET, safe="")


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch, tmp_path):
    for setting in ("ACPQ_URL", "ACPQ_CLUSTER", "ACPQ_CA", "ACPQ_CREDS", "ACPQ_REPLICAS"):
        monkeypatch.delenv(setting, raising=False)
    monkeypatch.setenv("ACPQ_HOME", str(tmp_path / "home"))


@pytest.fixture
def existing_nats(tmp_path, nats_server):
    """Starts a server that acpq did not configure, and gives its HOST:PORT."""
    with ExitStack() as stack:

        def start(config):
            place = f"127.0.0.1:{free_port()}"
            text = f'listen: "{place}"\njetstream {{}}\n{config}\n'
            (tmp_path / "nats.conf").write_text(text, encoding="utf-8")
            argv = [nats_server, "-c", "nats.conf", "--store_dir", "store"]
            server = Service(argv, tmp_path / "nats.log", LISTENING_LINE, cwd=tmp_path)
            stack.callback(server.kill)
            server.start().ready()
            return place

        yield start


async def connects(**where):
    async with Client(**where) as client:
        return await client.workers() is not None


async def refusal(**where):
    began = time.monotonic()
    with pytest.raises(BrokerError) as refused:
        await connects(**where)
    assert time.monotonic() - began < 10
    message = str(refused.value)
    assert "\n" not in message
    assert "s3cr" not in message
    return message


def altered(secured, tmp_path, **fields):
    path = tmp_path / "ältered file.json"
    text = json.dumps(json.loads(secured.file("client").read_text()) | fields, indent=1)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    return path


async def test_a_cluster_file_survives_an_editor(secured, tmp_path):
    assert await connects(cluster=altered(secured, tmp_path))


async def test_a_wrong_password_is_refused(secured, tmp_path):
    wrong = altered(secured, tmp_path, password=SECRET)
    assert "refused our credentials; check cluster=" in await refusal(cluster=wrong)


async def test_a_clients_password_does_not_make_a_coordinator(secured, tmp_path):
    promoted = altered(secured, tmp_path, role="coordinator")
    assert "refused our credentials" in await refusal(cluster=promoted)


async def test_no_credentials_are_refused(secured, monkeypatch):
    monkeypatch.setenv("ACPQ_CA", str(secured.files / "broker-1/authority.pem"))
    assert "wants credentials" in await refusal(url=secured.address("client").urls[0])


async def test_a_broker_must_have_the_right_name(secured, tmp_path):
    url = secured.address("client").urls[0].replace("127.0.0.1", "localhost")
    assert "Hostname mismatch" in await refusal(cluster=altered(secured, tmp_path, urls=[url]))


@pytest.mark.parametrize("command", ["workers", "worker"])
def test_a_wrong_authority_ends_a_command_and_a_daemon_in_one_line(secured, tmp_path, command):
    wrong = altered(secured, tmp_path, role="worker", authority=Authority().certificate)
    ran = secured.user(command, env={"ACPQ_CLUSTER": str(wrong)}, code=1)
    assert ran.stderr == ran.error + "\n"
    assert "cannot trust the certificate" in ran.error
    assert ran.error.endswith("check ACPQ_CLUSTER")


@pytest.mark.parametrize("how", ["scheme", "one scheme", "authority", "file"])
async def test_tls_never_falls_back_to_plain_text(secured, tmp_path, monkeypatch, how):
    received = []

    def greet_without_tls(listener):
        while True:
            try:
                peer, _ = listener.accept()
            except OSError:
                return
            with peer:
                peer.sendall(b'INFO {"auth_required": true, "max_payload": 1000}\r\n')
                received.append(peer.recv(4096))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet_without_tls, args=[listener], daemon=True).start()
        place = f"127.0.0.1:{listener.getsockname()[1]}"
        if how == "authority":
            monkeypatch.setenv("ACPQ_CA", str(secured.files / "broker-1/authority.pem"))
        where = {
            "scheme": {"url": f"tls://{QUOTED}@{place}"},
            "one scheme": {"url": f"nats://{QUOTED}@{place},tls://{place}"},
            "authority": {"url": f"nats://{QUOTED}@{place}"},
            "file": {"cluster": altered(secured, tmp_path, urls=[f"nats://{place}"])},
        }
        assert "offers no TLS" in await refusal(**where[how])
        assert set(wait_until(lambda: received)) == {b""}
        listener.shutdown(socket.SHUT_RDWR)


async def test_a_broker_that_comes_back_without_tls_is_not_used(tmp_path, nats_server):
    with SecuredCluster(tmp_path, nats_server) as cluster:
        (broker,), config = cluster.brokers, cluster.files / "broker-1/nats.conf"
        async with open_connection(cluster.address("client"), "test", retry_for=2) as connection:
            broker.kill()
            before, _, rest = config.read_text().partition("tls {")
            config.write_text(before + rest.partition("}")[2])
            broker.start().ready()
            with pytest.raises(BrokerError, match="secure connection"):
                await connection.with_retries(lambda: connection.request("$JS.API.STREAM.LIST"))


@pytest.mark.parametrize(
    ("config", "prefix"), [('token: "{}"', ""), ('user: "me", password: "{}"', "me:")]
)
async def test_an_existing_nats_by_token_or_password(existing_nats, config, prefix):
    place = existing_nats(f"authorization {{ {config.format(SECRET)} }}")
    assert await connects(url=f"nats://{prefix}{QUOTED}@{place}")
    assert "refused our credentials" in await refusal(url=f"nats://{prefix}{QUOTED}x@{place}")
    assert "wants credentials" in await refusal(url=f"nats://{place}")


async def test_an_existing_nats_by_creds_file(existing_nats, tmp_path, monkeypatch):
    config, creds = operator_mode()
    url, path = f"nats://{existing_nats(config)}", tmp_path / "mé too.creds"
    monkeypatch.setenv("ACPQ_CREDS", str(path))
    path.write_text(creds)
    assert await connects(url=url)
    path.write_text(creds, encoding="utf-8-sig", newline="\r\n")
    assert await connects(url=url)
    path.write_text(operator_mode()[1])
    assert "refused our credentials; check ACPQ_CREDS" in await refusal(url=url)
    path.write_text(creds.replace("\nSU", "\nSU" + base64.b32encode(b"12345").decode()))
    with pytest.raises(UsageError, match="not a NATS credentials file"):
        await connects(url=url)


async def test_a_user_who_may_hear_no_answers_is_told_so(existing_nats):
    user = '{user: "me", password: "x", permissions: {subscribe: ["other"]}}'
    place = existing_nats(f"authorization {{ users: [{user}] }}")
    with pytest.raises(DeniedError, match=r"these credentials to use _INBOX\.>"):
        await connects(url=f"nats://me:x@{place}")


@pytest.mark.parametrize(
    "url", ["http://a", "nats://", "a:4222", "nats://me:s3cr/t@a", "nats://s3cr#t@a", "tls://a:x"]
)
def test_a_bad_url_is_refused_without_showing_it(url):
    with pytest.raises(UsageError, match="ACPQ_URL is not valid") as refused:
        BrokerAddress.parse(url)
    assert "s3cr" not in str(refused.value)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format": 2, "urls": 5}, "upgrade acpq"),
        ({"role": "root"}, "not a cluster file"),
        ({"urls": []}, "is not valid"),
        ({"authority": ""}, "no authority's certificate"),
    ],
)
def test_a_bad_cluster_file_is_refused(secured, tmp_path, fields, message):
    with pytest.raises(UsageError, match=message):
        Client(cluster=altered(secured, tmp_path, **fields))


def test_settings_that_make_no_sense_are_refused(secured, monkeypatch):
    monkeypatch.setenv("ACPQ_CLUSTER", secured.file("client").read_text())
    with pytest.raises(UsageError, match="cannot read the file"):
        configured_address()
    monkeypatch.setenv("ACPQ_URL", "nats://127.0.0.1")
    with pytest.raises(UsageError, match="unset one"):
        configured_address()
    assert "ACPQ_CLUSTER selects a real cluster" in secured.user("up", code=2).error
    assert "point it at worker.json" in secured.user("worker", code=2).error
