"""Guarded children: real processes, none of which may be left behind."""

import errno
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import anyio
import psutil
import pytest

from acpq_worker.processes import SpawnError, open_spawner

pytestmark = pytest.mark.anyio
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper or /proc")

GRACE = 1.0
# Prints the pid of an orphan in a session of its own, then waits. Both ignore SIGTERM.
STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    os.write(1, b"%d\\n" % os.getpid())
time.sleep(60)
"""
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


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def spawner():
    me = psutil.Process()
    children, descriptors = set(me.children()), me.num_fds()
    async with open_spawner(GRACE) as spawner:
        yield spawner
    assert set(me.children()) <= children
    assert me.num_fds() <= descriptors


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def until(fact):
    with anyio.fail_after(20):
        while not fact():
            await anyio.sleep(0.01)


async def read_all(stream):
    with anyio.fail_after(20):
        return b"".join([chunk async for chunk in stream])


async def run(spawner, *argv, cwd="/", env=os.environ, **options):
    return await spawner.spawn(argv, cwd=str(cwd), env=env, **options)


async def output(spawner, *argv, **options):
    child = await run(spawner, *argv, **options)
    try:
        return await read_all(child.stdout)
    finally:
        await child.stop()


async def stubborn(spawner):
    child = await run(spawner, sys.executable, "-Sc", STUBBORN)
    return child, [psutil.Process(child.pid), psutil.Process(int(await child.stdout.receive()))]


async def test_streams_and_exit_code(spawner):
    child = await run(spawner, "sh", "-c", "cat; echo oops >&2; exit 3")
    await child.send(b"hello")
    assert child.returncode is None
    child.close_stdin()
    assert await child.wait() == child.returncode == 3
    assert await read_all(child.stdout) == b"hello"
    assert await read_all(child.stderr) == b"oops\n"
    assert not child.expired
    await child.stop()
    await child.stop()
    with pytest.raises(anyio.BrokenResourceError):
        await child.send(b"late")


async def test_merged_stderr(spawner):
    child = await run(spawner, "sh", "-c", "echo a; echo b >&2; read _", merge_stderr=True)
    assert await read_all(child.stderr) == b""
    await child.stop()
    assert await read_all(child.stdout) == b"a\nb\n"


async def test_path_directory_and_environment_are_the_childs(spawner, tmp_path):
    (tmp_path / "tool").write_text('#!/bin/sh\npwd -P; printf %s "$ODD$HOME$1"')
    (tmp_path / "tool").chmod(0o755)
    env = {"PATH": str(tmp_path), "ODD": "\udcff", **{f"V{n}": "x" * 50_000 for n in range(10)}}
    printed = await output(spawner, "tool", "\udcfe", cwd=tmp_path, env=env)
    assert printed == os.fsencode(tmp_path.resolve()) + b"\n\xff\xfe"


@pytest.mark.parametrize(
    ("argv", "options", "code", "named"),
    [
        (["no-such\ntool"], {}, errno.ENOENT, "no-such"),
        (["sh"], {"env": {"PATH": "/nowhere"}}, errno.ENOENT, "'sh'"),
        (["sh"], {"cwd": "/no/such/place"}, errno.ENOENT, "directory '/no/such/place'"),
        ([os.devnull], {}, errno.EACCES, os.devnull),
        (["sh", "a\0b"], {}, errno.EINVAL, "NUL"),
        (["sh", "\ud800"], {}, errno.EINVAL, "Unicode"),
        (["sh"], {"env": {"A=B": ""}}, errno.EINVAL, "'='"),
        (["sh", "x" * 8_000_000], {}, errno.E2BIG, "'sh'"),
        ([], {}, errno.EINVAL, "empty"),
    ],
)
async def test_what_cannot_start_is_named(spawner, argv, options, code, named):
    with pytest.raises(SpawnError) as caught:
        await run(spawner, *argv, **options)
    assert caught.value.errno == code
    assert named in str(caught.value)
    assert "\n" not in str(caught.value)


@linux
async def test_a_child_inherits_no_signal_state_or_descriptors():
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        async with open_spawner(GRACE) as spawner:
            await run(spawner, "cat")
            child = await run(spawner, "cat")
            await child.send(b"up")
            await child.stdout.receive()
            assert sorted(os.listdir(f"/proc/{child.pid}/fd")) == ["0", "1", "2"]
            status = await output(spawner, "grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status")
    finally:
        signal.signal(signal.SIGHUP, previous)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    # The C library keeps signals 32 and 33 to itself.
    assert [int(bits, 16) & ~(3 << 31) for bits in status.split()[1::2]] == [0, 0]


async def test_cancelled_and_concurrent_sends_keep_frames_whole(spawner):
    child = await run(spawner, "cat")
    frames = [bytes([letter]) * 1_000_000 + b"\n" for letter in b"abcde"]
    for frame in frames[:2]:  # Nobody reads, so the first sticks halfway and the second waits.
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(child.send, frame)
            await anyio.wait_all_tasks_blocked()
            tasks.cancel_scope.cancel()

    async def send_the_rest():
        async with anyio.create_task_group() as senders:
            for frame in frames[2:]:
                senders.start_soon(child.send, frame)
        child.close_stdin()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(send_the_rest)
        echoed = await read_all(child.stdout)
    assert sorted(echoed.splitlines(keepends=True)) == [frames[0], *frames[2:]]


async def test_stop_releases_whoever_is_blocked(spawner):
    child = await run(spawner, "sleep", "60")

    async def send():
        with pytest.raises(anyio.BrokenResourceError):
            await child.send(b"x" * 1_000_000)

    async with anyio.create_task_group() as tasks:
        for blocked in (send, send, child.wait, child.wait, lambda: read_all(child.stdout)):
            tasks.start_soon(blocked)
        await anyio.wait_all_tasks_blocked()
        await child.stop()
    assert child.returncode == -signal.SIGTERM


async def test_a_gentle_stop_begins_with_stdin():
    async with open_spawner(30) as spawner:
        child = await run(spawner, "sh", "-c", "trap '' TERM; echo up; cat; echo bye")
        await child.stdout.receive()
        await child.stop()
        assert (child.returncode, await read_all(child.stdout)) == (0, b"bye\n")


@linux
@pytest.mark.parametrize("gently", [True, False])
async def test_stop_ends_the_tree_even_when_cancelled(spawner, gently):
    child, tree = await stubborn(spawner)
    with anyio.CancelScope() as scope:
        scope.cancel()
        await child.stop(gently)
    assert child.returncode == -signal.SIGKILL
    assert not any(map(alive, tree))


async def test_a_kill_overtakes_a_gentle_stop():
    async with open_spawner(100) as spawner:
        child = await run(spawner, "sh", "-c", "trap '' TERM; echo up; sleep 60")
        await child.stdout.receive()
        child.begin_stop()
        began = time.monotonic()
        await child.stop(gently=False)
        assert time.monotonic() - began < 20


@linux
async def test_a_tree_that_keeps_forking_is_ended(spawner, tmp_path):
    script = "trap '' TERM; echo up; while :; do setsid sleep 60 & sleep 0.01; done"
    child = await run(spawner, "sh", "-c", script, cwd=tmp_path)
    await child.stdout.receive()
    await child.stop()
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(tmp_path)]


@linux
async def test_descendants_end_with_the_main_process(spawner):
    child, tree = await stubborn(spawner)
    tree[0].kill()
    assert await child.wait() == -signal.SIGKILL
    assert await read_all(child.stdout) == b""
    await until(lambda: not alive(tree[1]))


@linux
async def test_leaving_the_spawner_ends_every_tree():
    async with open_spawner(GRACE) as spawner:
        trees = [(await stubborn(spawner))[1] for _ in range(3)]
        helpers = trees[0][0].parents()[:2]
    assert not any(alive(process) for tree in [*trees, helpers] for process in tree)
    with pytest.raises(SpawnError, match="stopping"):
        await run(spawner, "true")


async def test_a_cancelled_spawn_leaves_nothing(spawner):
    first = await run(spawner, "cat")
    zygote = psutil.Process(first.pid).parents()[1]
    await first.stop()
    descriptors = psutil.Process().num_fds()
    for step in range(20):
        with anyio.move_on_after(step * 0.0002):
            await (await run(spawner, "sleep", "60")).stop(gently=False)
    await until(lambda: not zygote.children() and psutil.Process().num_fds() <= descriptors)


async def test_running_out_of_descriptors_is_an_error(spawner):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 4, limits[1]))
    try:
        with pytest.raises(SpawnError) as caught:
            await run(spawner, "true")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert caught.value.errno == errno.EMFILE
    assert await output(spawner, "echo", "again") == b"again\n"


async def test_many_spawns_at_once(spawner):
    printed = {}

    async def echo(number):
        printed[number] = int(await output(spawner, "echo", str(number)))

    async with anyio.create_task_group() as tasks:
        for number in range(50):
            tasks.start_soon(echo, number)
    assert printed == {number: number for number in range(50)}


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
