"""Guarded children: real processes, none of which may be left behind."""

import errno
import os
import resource
import signal
import time

import anyio
import psutil
import pytest

from acpq_worker.processes import SpawnError, open_spawner
from tests.worker.processes.spawning import (
    GRACE,
    alive,
    linux,
    output,
    read_all,
    run,
    stubborn,
    until,
)

pytestmark = pytest.mark.anyio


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
