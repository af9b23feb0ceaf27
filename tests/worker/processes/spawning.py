"""Starting guarded children, and watching them end."""

import os
import sys

import anyio
import psutil
import pytest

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
