"""The file and terminal methods that a worker offers to agents."""

import os
import resource
import signal
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import psutil
import pytest

from acpq.acp.peer import RpcError
from acpq_worker.agents import files, terminals
from acpq_worker.agents.files import confine, read_text_file, write_text_file
from acpq_worker.agents.terminals import Terminals
from acpq_worker.processes import open_spawner

pytestmark = pytest.mark.anyio

NOBODY = 65534


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return (tmp_path / "root").resolve()


def read(root, path, **more):
    return read_text_file(str(root), {"sessionId": "s", "path": str(path), **more})["content"]


def write(root, path, content="new"):
    return write_text_file(str(root), {"sessionId": "s", "path": str(path), "content": content})


def fails(code):
    return pytest.raises(RpcError, check=lambda error: error.code == code)


def test_a_missing_file_is_not_found_and_can_be_written(root):
    path = root / "a b" / "new.txt"
    with fails(-32002) as caught:
        read(root, path)
    assert "Resource not found" in caught.value.message
    assert caught.value.data == {"uri": path.as_uri()}
    text = "\ufeffa\r\nb\rc\n\0é\u2028"
    assert write(root, path, text) == {}
    assert path.read_bytes() == text.encode()
    assert read(root, path) == text


@pytest.mark.parametrize(
    ("line", "limit", "content"),
    [
        (None, None, "a\r\nb\fb\nc"),
        (0, 1, "a\r\n"),
        (2, 1, "b\fb\n"),
        (2, None, "b\fb\nc"),
        (3, 10**30, "c"),
        (10**30, None, ""),
        (1, 0, ""),
    ],
)
def test_lines(root, line, limit, content):
    (root / "f").write_bytes(b"a\r\nb\fb\nc")
    assert read(root, root / "f", line=line, limit=limit) == content


def test_a_huge_file_is_read_in_parts(root):
    (root / "f").write_bytes(b"x" * (files.READ_LIMIT + 1) + b"\nend\n")
    for limit in (None, 2):
        with fails(-32603):
            read(root, root / "f", limit=limit)
    assert read(root, root / "f", line=2) == "end\n"


@pytest.mark.parametrize("method", [read, write])
@pytest.mark.parametrize(
    "path",
    [
        "secret",
        "{root}/../root2/secret",
        "{root}2/secret",
        "{root}/door/secret",
        "{root}/link",
        "{root}/dangling",
        "{root}/loop",
        "{root}/loop/../door/secret",
        "{root}/fifo",
        "{root}",
        "{root}/" + "n" * 300,
    ],
)
def test_refused_paths(root, method, path):
    outside = root.with_name("root2")
    outside.mkdir()
    (outside / "secret").write_text("old")
    (root / "door").symlink_to(outside)
    (root / "link").symlink_to(outside / "secret")
    (root / "dangling").symlink_to(outside / "new")
    (root / "loop").symlink_to(root / "loop")
    os.mkfifo(root / "fifo")
    with fails(-32603) as caught:
        method(root, path.format(root=root))
    assert caught.value.data["details"]
    assert {file.name: file.read_text() for file in outside.iterdir()} == {"secret": "old"}


def test_symlinks_that_stay_inside_are_followed(root):
    alias = root.with_name("alias")
    alias.symlink_to(root)
    (root / "link").symlink_to("file")
    write(alias, alias / "link")
    assert (root / "link").is_symlink()
    assert read(alias, root / "file") == "new"
    assert confine(str(alias), str(alias / "link")) == root / "file"


def test_malformed_params(root):
    path = str(root / "f")
    for params in ({}, [], {"path": 1}, {"path": path + "\0"}, {"path": path + "\ud800"}):
        with fails(-32602):
            read_text_file(str(root), params)
    for more in ({"line": -1}, {"limit": "2"}, {"line": True}):
        with fails(-32602):
            read(root, path, **more)
    for content in (None, 5, "\ud800"):
        with fails(-32602):
            write(root, path, content)
    with fails(-32602):
        confine(str(root), None)
    assert not list(root.iterdir())


def test_other_encodings_are_refused(root):
    (root / "f").write_bytes(b"caf\xe9")
    with fails(-32603):
        read(root, root / "f")


def test_a_write_keeps_the_mode_and_is_all_or_nothing(root):
    path = root / "script"
    path.write_text("old")
    path.chmod(0o751)
    write(root, path)
    assert path.stat().st_mode & 0o7777 == 0o751
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with fails(-32603):
            write(root, path, "x" * 100_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file.name: file.read_text() for file in root.iterdir()} == {"script": "new"}


@pytest.fixture
def unprivileged_root():
    """Root may write anything, so it acts as nobody meanwhile, in a directory of nobody's."""
    is_root = os.geteuid() == 0
    if is_root:
        os.setresuid(NOBODY, NOBODY, 0)
    try:
        with TemporaryDirectory(dir="/tmp") as directory:
            yield Path(directory).resolve()
    finally:
        if is_root:
            os.setresuid(0, 0, 0)


def test_a_read_only_file_is_left_alone(unprivileged_root):
    root = unprivileged_root
    write(root, root / "f", "old")
    (root / "f").chmod(0o444)
    with fails(-32603):
        write(root, root / "f")
    assert (root / "f").read_text() == "old"


def running_in(root):
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(root)]


@pytest.fixture
async def session(root):
    async with open_spawner(1.0) as spawner, anyio.create_task_group() as tasks:
        session = Terminals(spawner, tasks, str(root), {"PATH": os.environ["PATH"], "A": "a"})
        yield session
        await session.release_all()
        assert not running_in(root)


async def create(session, command, **more):
    """Start a command, and return a function that calls a method on its terminal."""
    named = await session.handle("terminal/create", {"sessionId": "s", "command": command, **more})
    return lambda method: session.handle(f"terminal/{method}", {"sessionId": "s", **named})


async def finish(session, command, **more):
    call = await create(session, command, **more)
    status = await call("wait_for_exit")
    result = await call("output")
    assert result["exitStatus"] == status
    assert await call("release") == {}
    return result


async def test_a_command_line_runs_in_a_shell(session):
    env = [{"name": "B", "value": "b"}]
    assert await finish(session, "cat; echo $A && echo $B >&2; exit 4", env=env) == {
        "output": "a\nb\n",
        "truncated": False,
        "exitStatus": {"exitCode": 4, "signal": None},
    }
    assert (await finish(session, "echo " + "x" * 5000, args=[]))["output"] == "x" * 5000 + "\n"


async def test_arguments_and_programs_never_meet_a_shell(session, root):
    assert (await finish(session, "echo", args=["$A; b"]))["output"] == "$A; b\n"
    (root / "my tool").write_text("#!/bin/sh\necho mine")
    (root / "my tool").chmod(0o755)
    assert (await finish(session, str(root / "my tool")))["output"] == "mine\n"


async def test_what_cannot_run_is_an_error(session, root):
    for command, more in [
        ("no-such-tool", {}),
        ("echo a", {"args": ["b"]}),
        ("pwd", {"cwd": str(root.parent)}),
        ("pwd", {"cwd": "."}),
        ("pwd -P", {"cwd": str(root / "missing")}),
    ]:
        with fails(-32603):
            await create(session, command, **more)
    for more in ({"args": "a"}, {"env": {"A": "b"}}, {"outputByteLimit": -1}, {"cwd": 1}):
        with fails(-32602):
            await create(session, "pwd", **more)
    with fails(-32601):
        await session.handle("terminal/resize", {})
    (root / "sub").mkdir()
    assert (await finish(session, "pwd", cwd=str(root / "sub")))["output"] == f"{root}/sub\n"


@pytest.mark.parametrize(
    ("printed", "limit", "kept", "truncated"),
    [
        ("a€€", 7, "a€€", False),
        ("a€€", 5, "€", True),
        ("a€€", 2, "", True),
        ("a", 0, "", True),
        (r"a\377\342", None, "a\ufffd\ufffd", False),
    ],
)
async def test_output_is_cut_between_characters(session, printed, limit, kept, truncated):
    result = await finish(session, "printf", args=[printed], outputByteLimit=limit)
    assert (result["output"], result["truncated"]) == (kept, truncated)


@pytest.mark.parametrize(
    ("limit", "size"),
    [(None, terminals.DEFAULT_OUTPUT_LIMIT), (2**60, terminals.LARGEST_OUTPUT_LIMIT)],
)
async def test_a_flood_keeps_its_tail(session, limit, size):
    result = await finish(session, "yes | head -c 20000000; echo end", outputByteLimit=limit)
    assert len(result["output"]) == size
    assert result["output"].endswith("y\nend\n")


async def test_kill_keeps_the_id_and_release_ends_it(session, root):
    call = await create(session, "sleep 60 & echo up; exec sleep 60")
    with anyio.fail_after(20):
        while not (result := await call("output"))["output"]:
            await anyio.sleep(0.01)
    assert "exitStatus" not in result
    assert await call("kill") == {}
    assert not running_in(root)
    assert await call("wait_for_exit") == {"exitCode": None, "signal": signal.SIGTERM.name}
    assert (await call("output"))["output"] == "up\n"
    await call("release")
    for method in ("output", "wait_for_exit", "kill", "release"):
        with fails(-32002):
            await call(method)


async def test_kill_all_and_release_all(session, root):
    call = await create(session, "sleep 60")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(call, "wait_for_exit")
        tasks.start_soon(partial(create, session, "sleep 60"))
        tasks.start_soon(session.kill_all)  # While the second is still starting.
    assert not running_in(root)
    assert (await call("output"))["exitStatus"]["signal"] == "SIGTERM"
    await session.release_all()
    with fails(-32002):
        await call("output")


async def test_the_number_of_terminals_is_bounded(session, monkeypatch):
    monkeypatch.setattr(terminals, "MOST_TERMINALS", 2)
    await create(session, "sleep 60")
    forgotten = await create(session, "true")
    await forgotten("wait_for_exit")
    await create(session, "sleep 60")
    with fails(-32002):
        await forgotten("output")
    with fails(-32603):
        await create(session, "true")


async def test_commands_end_with_their_task_group(root):
    async with open_spawner(1.0) as spawner:
        async with anyio.create_task_group() as tasks:
            session = Terminals(spawner, tasks, str(root), os.environ)
            await create(session, "sleep 60")
            tasks.cancel_scope.cancel()
        assert not running_in(root)
        with fails(-32603):
            await create(session, "sleep 60")
        assert not running_in(root)
        await session.release_all()
