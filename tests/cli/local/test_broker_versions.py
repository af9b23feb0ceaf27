"""Which nats-server opens the store, and where it comes from."""

import hashlib
import io
import json
import os
import platform
import signal
import tarfile
import threading
from contextlib import AsyncExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from acpq.bus.access import BrokerAddress
from acpq.bus.connection import open_connection
from acpq.bus.consumers import open_reader
from acpq.bus.jetstream import JetStream
from acpq.bus.layout import EVENTS, STREAMS
from acpq.bus.store import open_store
from acpq.bus.streams import MOST_CONSUMERS
from acpq.cluster import local
from acpq.config.home import Home
from acpq.errors import AcpqError, BrokerError, UsageError
from acpq_cli.local import binary, downloads
from acpq_cli.local.start import up
from tests.cli.local.test_supervisor import NODE_ARGV, processes, until
from tests.rig.brokers import UNSUPPORTED, Broker, broker_binary

pytestmark = pytest.mark.anyio

OLDEST, NEWEST = "2.10.27", "2.15.1"


def stand_in(version):
    return f"#!/bin/sh\necho nats-server: v{version}\n".encode()


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def releases(tmp_path, monkeypatch):
    """A local stand-in for the makers' site, on a machine with no apt and no nats-server."""
    (root := tmp_path / "releases").mkdir()
    (tmp_path / "bin").mkdir()
    monkeypatch.delenv("ACPQ_NATS_SERVER", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "the caché"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(binary, "_SYSTEM_DIRECTORY", str(tmp_path / "sbin"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=root)) as server:
        monkeypatch.setattr(downloads, "RELEASES_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield root
        server.shutdown()


@pytest.fixture
def mac(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")


@pytest.fixture
def home(tmp_path, releases):
    home = Home(tmp_path / "home")
    yield home
    local.stop(home)
    until(lambda: not processes(home))


def publish(releases, version):
    build = f"nats-server-v{version}-darwin-arm64"
    (directory := releases / f"v{version}").mkdir()
    with tarfile.open(archive := directory / f"{build}.tar.gz", "w:gz") as files:
        member = tarfile.TarInfo(f"{build}/nats-server")
        member.size = len(stand_in(version))
        files.addfile(member, io.BytesIO(stand_in(version)))
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    (directory / "SHA256SUMS").write_text(f"{'0' * 64}  {build}.zip\n{digest}  {archive.name}\n")
    return archive


def install(directory, version):
    directory.mkdir(exist_ok=True)
    (path := directory / "nats-server").unlink(missing_ok=True)
    path.symlink_to(broker_binary(version))


@pytest.mark.parametrize(("least", "fetched"), [("2.10", downloads.RELEASE), ("2.99.1", "2.99.1")])
def test_a_release_is_fetched_once_where_the_system_s_is_too_old(
    tmp_path, releases, mac, least, fetched
):
    install(tmp_path / "bin", UNSUPPORTED)
    archive = publish(releases, fetched)
    path, version = binary.find_broker(least)
    assert (version, path.read_bytes()) == (fetched, stand_in(fetched))
    archive.unlink()
    assert binary.find_broker(least) == (path, version)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("*.gz", b"something else", "does not match its published sum"),
        ("*.gz", None, "404"),
        ("SHA256SUMS", b"<html>\xff\n\n", "sums list no nats-server-"),
        ("SHA256SUMS", None, "404"),
    ],
)
def test_a_release_that_cannot_be_checked_is_not_kept(
    tmp_path, releases, mac, name, contents, cause
):
    (path,) = publish(releases, downloads.RELEASE).parent.glob(name)
    path.write_bytes(contents) if contents else path.unlink()
    with pytest.raises(AcpqError, match=f"{cause}.*set ACPQ_NATS_SERVER"):
        binary.find_broker()
    assert not list((tmp_path / "the caché").rglob("nats-server*"))


@pytest.mark.parametrize(
    ("system", "packages"),
    [
        ({"ID": "debian", "VERSION_ID": "12"}, ["Debian trixie's", "Debian forky's"]),
        ({"ID": "debian", "VERSION_ID": "13"}, ["your distribution's", "Debian forky's"]),
        ({"ID": "ubuntu", "VERSION_ID": "24.04"}, ["your distribution's"]),
    ],
)
def test_signed_packages_come_before_the_release(monkeypatch, system, packages):
    monkeypatch.setattr(downloads, "has_apt", lambda: True)
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: system)
    *first, last = (name for name, _ in downloads.broker_sources("2.10"))
    assert first == [f"{package} package" for package in packages]
    assert "release" in last


async def test_an_unsupported_server_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("ACPQ_NATS_SERVER", str(broker_binary(UNSUPPORTED)))
    with pytest.raises(UsageError, match=r"needs 2\.10 or newer"):
        binary.find_broker()
    with (
        Broker(tmp_path, broker_binary(UNSUPPORTED)) as broker,
        pytest.raises(BrokerError, match=r"upgrade it to 2\.10 or newer"),
    ):
        async with open_store(BrokerAddress.parse(broker.url), "test"):
            pass


async def create_streams_without_limits(js):
    for stream in STREAMS:
        await js.call(f"STREAM.CREATE.{stream.name}", stream.config())


async def everything(js):
    found = []
    for stream in STREAMS:
        after = 0
        while stored := await js.first(stream, ">", after):
            found.append((stream.name, stored))
            after = stored.sequence
        found.append((await js.state(stream))["last_seq"])
    return found


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
async def test_the_store_of_an_unsupported_server_opens_whole_and_syncs(
    tmp_path, home, monkeypatch, version
):
    monkeypatch.delenv("ACPQ_SYNC", raising=False)
    with Broker(local.LocalClusterFiles(home).directory, broker_binary(UNSUPPORTED)) as old:
        async with open_connection(BrokerAddress.parse(old.url), "test") as connection:
            await create_streams_without_limits(js := JetStream(connection))
            for stream in STREAMS:
                for number in range(12):
                    await js.append(stream, f"key.{number % 7}", b"%d" % number * 9 ** (number % 6))
                for sequence in (1, 9, 12):
                    await js.delete(stream, sequence)
            written = await everything(js)
        old.stop()
    install(tmp_path / "bin", UNSUPPORTED)
    install(tmp_path / "sbin", version)
    up(home, [], NODE_ARGV)
    assert (local.status(home).broker_version, local.status(home).syncs) == (version, True)
    with local.attach(home) as endpoint:
        async with open_store(BrokerAddress((endpoint.url,), endpoint.token), "test") as store:
            assert await everything(store.js) == written
    assert len(written) > 5 * len(STREAMS)


@pytest.mark.parametrize("lost", ["cluster.json", "store/nats-server-version"])
def test_no_older_server_opens_the_store(tmp_path, home, monkeypatch, lost):
    install(tmp_path / "sbin", NEWEST)
    up(home, [], NODE_ARGV)
    local.stop(home)
    (local.LocalClusterFiles(home).directory / lost).unlink()
    install(tmp_path / "bin", OLDEST)
    with monkeypatch.context() as patch:
        patch.setenv("ACPQ_NATS_SERVER", "nats-server")
        with pytest.raises(UsageError, match=f"the store was written by {NEWEST}"):
            up(home, [], NODE_ARGV)
    up(home, [], NODE_ARGV)
    assert local.status(home).broker_version == NEWEST


def test_a_server_that_was_downgraded_meanwhile_is_not_restarted(tmp_path, home):
    install(tmp_path / "bin", NEWEST)
    up(home, [], NODE_ARGV)
    install(tmp_path / "bin", OLDEST)
    os.kill(local.status(home).pids["broker"], signal.SIGKILL)
    log = local.status(home).log
    until(lambda: f"the store was written by {NEWEST}" in log.read_text())
    assert log.read_text().count("the broker started") == 1


@pytest.mark.parametrize("is_old_store", [False, True])
async def test_a_stream_takes_more_than_a_thousand_readers(tmp_path, is_old_store):
    with Broker(tmp_path, broker_binary(OLDEST)) as broker:
        address = BrokerAddress.parse(broker.url)
        if is_old_store:
            async with open_connection(address, "test") as connection:
                await create_streams_without_limits(JetStream(connection))
        async with open_store(address, "test") as store:
            await store.js.append(EVENTS, "run", b"hello")
        broker.stop()
        broker.binary = broker_binary(NEWEST)
        broker.start()
        async with open_store(address, "test") as store, AsyncExitStack() as readers:
            for _ in range(1010):
                reader = await readers.enter_async_context(open_reader(store.js, EVENTS, "run"))
                assert (await reader.next(follow=False)).body == b"hello"
            listing = await store.js.call("STREAM.LIST")
            assert {s["config"]["max_consumers"] for s in listing["streams"]} == {MOST_CONSUMERS}


async def test_an_account_with_its_own_limit_on_consumers_gets_its_streams(tmp_path, nats_server):
    class LimitedBroker(Broker):
        def _launch(self, argv):
            account = {
                "jetstream": {"max_consumers": 50},
                "users": [{"user": "u", "password": "p"}],
            }
            config = {
                "listen": f"127.0.0.1:{self.port}",
                "jetstream": {},
                "accounts": {"A": account},
            }
            (self.directory / "nats.conf").write_text(json.dumps(config, indent=1))
            return super()._launch(argv)

    with LimitedBroker(tmp_path, nats_server) as broker:
        for _ in ("creating", "reopening"):
            async with open_store(
                BrokerAddress.parse(f"nats://u:p@127.0.0.1:{broker.port}"), "t"
            ) as store:
                assert (await store.js.call("INFO"))["streams"] == len(STREAMS)
