"""A full store refuses new work in one line, and loses none that was accepted."""

import ctypes
import subprocess
from contextlib import contextmanager, suppress

import pytest

from acpq.bus.layout import OBJECTS
from acpq.errors import StoreFullError
from acpq.util.limits import MIB
from tests.rig.cluster import Cluster, local_cluster
from tests.rig.namespace import rerun_isolated
from tests.rig.user import User, script
from tests.rig.waiting import eventually, wait_until
from tests.system.facts import outcomes, store_of, turns

CLONE_NEWNS = 0x20000
PAID = script({"wait_for": "gate"}, "paid for")


@pytest.fixture
def small_cluster(tmp_path, nats_server):
    cluster = Cluster(tmp_path, nats_server, max_file_store=2 * MIB)
    yield cluster
    cluster.close()


@pytest.mark.anyio
async def test_a_result_waits_for_room_in_the_store(small_cluster):
    cluster, user = small_cluster, small_cluster.user
    cluster.coordinator(wait=False)
    worker = cluster.worker(wait=False, ACPQ_LEASE="1m")
    async with user.client() as client, store_of(cluster) as store:
        handle = await client.exec(PAID, **user.options())
        await eventually(lambda: turns(user))
        with suppress(StoreFullError):
            for number in range(100):
                await store.js.append(OBJECTS, f"filler.{number}", bytes(MIB // 4))
        assert "cannot store more" in user("demo", "exec", "refused", code=1).error
        user.write("gate", "")
        await eventually(lambda: "cannot store more" in worker.log.read_text())

        await store.remove(OBJECTS, "filler.*")
        run = await handle.result()
        assert (run.text, outcomes(run), len(turns(user))) == ("paid for", ["ok"], 1)
        assert len(await client.runs()) == 1


@contextmanager
def small_disk(path):
    """Moves this process into a mount namespace of its own, so it is for an isolated run."""
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "small", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def test_the_local_cluster_recovers_once_its_disk_has_room_again(request, tmp_path, nats_server):
    if rerun_isolated(request):
        return
    with small_disk(tmp_path / "disk") as disk, local_cluster(disk, nats_server) as env:
        user = User(env, tmp_path)
        flags = ("--agent", user.agent(), "--format", "quiet")
        earlier = user("exec", *flags, "--no-wait", "earlier").stdout.strip()
        run = user("exec", *flags, "--no-wait", PAID).stdout.strip()
        user("runs", "wait", earlier)
        wait_until(lambda: len(turns(user)) == 2)
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(16 * MIB))
        refused = user("exec", *flags, stdin="x" * 100_000, code=1)
        assert "free some space" in refused.error
        assert "is full" in user("runs", "list", code=1).error
        user.write("gate", "")
        wait_until(lambda: len(user.agent_events("turn_end")) == 2)

        (disk / "filler").unlink()
        finished = user("runs", "wait", run, "--format", "json").json
        assert (finished["outputs"], len(turns(user))) == ({"prompt": "paid for"}, 2)
        listed = user("runs", "list", "--format", "json").json
        assert [each["status"] for each in listed] == ["completed"] * 2
        user("exec", *flags, stdin="x" * 100_000)
