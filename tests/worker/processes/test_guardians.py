"""Trees end when their deadline passes, or their worker, zygote or guardian dies."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import anyio
import psutil
import pytest

from acpq_worker.processes import open_spawner
from tests.worker.processes.spawning import (
    GRACE,
    STUBBORN,
    alive,
    linux,
    output,
    run,
    stubborn,
    until,
)

pytestmark = pytest.mark.anyio

WORKER = """
import anyio, os, signal, sys, time
from acpq_worker.processes import open_spawner

async def main():
    async with open_spawner(1.0) as spawner:
        child = await spawner.spawn([sys.executable, "-Sc", sys.argv[1]], cwd="/", env=os.environ)
        print(child.pid, int(await child.stdout.receive()), flush=True)
        sys.stdin.readline()
        spawner.hold_until(time.monotonic() + 0.2)
        os.kill(os.getpid(), signal.SIGSTOP)
        await child.wait()
        print(child.expired, flush=True)

anyio.run(main)
"""


@linux
async def test_a_passed_deadline_ends_the_trees_that_were_there(spawner):
    child, tree = await stubborn(spawner)
    spawner.hold_until(time.monotonic())
    later = await run(spawner, "cat")
    assert await child.wait() == -signal.SIGKILL
    assert child.expired
    await until(lambda: not any(map(alive, tree)))
    assert later.returncode is None


@pytest.mark.parametrize("extension", [None, 1e18])
async def test_a_moved_deadline_ends_nothing(spawner, extension):
    child = await run(spawner, "cat")
    zygote = psutil.Process(child.pid).parents()[1]
    zygote.suspend()  # Its socket fills, which must neither block nor lose the last word.
    for _ in range(5000):
        spawner.hold_until(time.monotonic() + 60)
    spawner.hold_until(extension)
    zygote.resume()
    await output(spawner, "true")
    spawner.hold_until(time.monotonic() + 0.3)
    spawner.hold_until(extension)
    await anyio.sleep(0.4)
    assert child.returncode is None


@contextmanager
def worker_process():
    argv = [sys.executable, "-c", WORKER, STUBBORN]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as worker:
        try:
            yield worker, [psutil.Process(int(pid)) for pid in worker.stdout.readline().split()]
        finally:
            worker.kill()


@linux
async def test_a_killed_worker_leaves_nothing():
    with worker_process() as (worker, _):
        everything = psutil.Process(worker.pid).children(recursive=True)
        assert len(everything) >= 4
    await until(lambda: not any(map(alive, everything)))


@linux
async def test_a_stopped_worker_loses_its_trees():
    with worker_process() as (worker, tree):
        worker.stdin.write(b"\n")
        await until(lambda: not any(map(alive, tree)))
        await until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
        worker.send_signal(signal.SIGCONT)
        assert worker.stdout.read() == b"True\n"
        assert worker.wait() == 0


@linux
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("helper", [0, 1], ids=["guardian", "zygote"])
async def test_a_tree_ends_with_its_helper(spawner, helper, number):
    bystander = await run(spawner, "cat")
    child, tree = await stubborn(spawner)
    tree[0].parents()[helper].send_signal(number)
    assert await child.wait() == -signal.SIGKILL
    await child.stop()
    assert not any(map(alive, tree))
    assert not child.expired
    assert (bystander.returncode is None) == (helper == 0)
    assert await output(spawner, "echo", "again") == b"again\n"


async def test_the_group_ends_when_both_helpers_are_killed(spawner):
    child = await run(spawner, "sleep", "60")
    process = psutil.Process(child.pid)
    guardian, zygote = process.parents()[:2]
    zygote.suspend()
    guardian.kill()
    zygote.kill()
    assert await child.wait() == -signal.SIGKILL
    await until(lambda: not alive(process))


async def test_a_new_zygote_takes_over_the_spawn_and_the_deadline(spawner):
    first = await run(spawner, "cat")
    zygote = psutil.Process(first.pid).parents()[1]
    await first.stop()
    spawner.hold_until(time.monotonic() + 1)
    zygote.kill()
    child = await run(spawner, "cat")
    with anyio.fail_after(20):
        await child.wait()
    assert child.expired


async def test_a_stopped_guardian_is_woken(spawner):
    child = await run(spawner, "sleep", "60")
    psutil.Process(child.pid).parent().suspend()
    await child.stop()
    assert child.returncode == -signal.SIGTERM


@linux
async def test_idle_helpers_sleep_and_show_no_secret(spawner):
    spawner.hold_until(time.monotonic() + 60)
    child = await run(spawner, "sh", "-c", "cat # hush", env={**os.environ, "KEY": "hush"})
    helpers = psutil.Process(child.pid).parents()[:2]
    assert "hush" not in str([(helper.cmdline(), helper.environ()) for helper in helpers])
    with anyio.fail_after(20):
        while True:
            before = [helper.num_ctx_switches() for helper in helpers]
            await anyio.sleep(0.3)
            if before == [helper.num_ctx_switches() for helper in helpers]:
                break


def test_the_zygote_imports_little():
    code = "import sys, acpq_worker.processes.zygote; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-Pc", code], text=True).split()
    assert not {"anyio", "asyncio", "msgspec", "acpq"} & set(modules)


async def test_without_a_subreaper_the_session_and_known_descendants_end(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "from acpq_worker.processes import tree\ntree._prctl = None\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    script = """
import os, subprocess, time
apart = subprocess.Popen(["sleep", "60"], start_new_session=True).pid
orphan = subprocess.check_output("sleep 60 >/dev/null & echo $!", shell=True)
os.write(1, b"%d %s" % (apart, orphan))
time.sleep(60)
"""
    async with open_spawner(GRACE) as spawner:
        child = await run(spawner, sys.executable, "-Sc", script)
        tree = [psutil.Process(int(pid)) for pid in (await child.stdout.receive()).split()]
        assert tree[1].parent() != psutil.Process(child.pid).parent()
        await child.stop()
        assert not any(map(alive, tree))
