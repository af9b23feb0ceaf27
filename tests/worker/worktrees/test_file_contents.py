"""Git LFS, filters that encrypt, and large untracked files."""

import random
import shutil
from pathlib import Path

import anyio
import pytest

from acpq.bus.layout import OBJECTS
from acpq.bus.objects import ObjectStore
from acpq.bus.shared_objects import delete_unheld, put_shared
from acpq.errors import AcpqError
from acpq.git.lfs import LFS_SETTINGS
from acpq.util import crashpoints
from acpq.util.ids import new_id
from tests.rig import tools
from tests.worker.sandbox.conftest import bubblewrap, desktop  # noqa: F401
from tests.worker.sandbox.desktop import shell
from tests.worker.worktrees.repos import IDENTITY, git, in_worktree, make_repository

pytestmark = pytest.mark.anyio

COMMIT = f"git {' '.join(IDENTITY)} commit -qam theirs"
ROT13 = "tr a-z n-za-m"
MIB = 1 << 20


@pytest.fixture
def with_lfs(user, repo, monkeypatch):
    try:
        path = f"{tools.install('git-lfs')}:{user.env['PATH']}"
    except tools.ToolMissing as missing:
        pytest.skip(str(missing))
    monkeypatch.setenv("PATH", path)
    monkeypatch.setitem(user.env, "PATH", path)
    for setting in LFS_SETTINGS.items():
        git(repo, "config", *setting)
    user.write(".gitattributes", "*.bin filter=lfs -text\n")
    user.write("old.bin", "old content\n")
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "lfs")
    return repo


@pytest.fixture
def with_secret(user, repo):
    for way in ("clean", "smudge"):
        git(repo, "config", f"filter.rot.{way}", ROT13)
    user.write(".gitattributes", "*.key filter=rot\n")
    user.write("a.key", "first\n")
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "secret")
    return repo


@pytest.mark.parametrize("how", ["worktree", "ship", "repo"])
async def test_lfs_files_arrive_and_come_home(user, with_lfs, desktop, how):  # noqa: F811
    options = {"repo": f"file://{with_lfs}", "cwd": None} if how == "repo" else {how: True}
    user.write("mine.bin", "my content\n")
    work = shell("cat *.bin > seen.txt; echo more >> old.bin", COMMIT, "echo new > new.bin")
    run = await desktop.run(work, sandbox="strict", **options)
    assert run.status == "completed", run.error
    shutil.rmtree(run.worktrees[0].directory)
    git(with_lfs, "worktree", "prune")
    shutil.rmtree(with_lfs / ".git/lfs")

    handle = await desktop.client.run(run.run_id)
    assert (await handle.apply(cwd=with_lfs)).files == ["new.bin", "old.bin", "seen.txt"]
    mine = "" if how == "repo" else "my content\n"
    assert (with_lfs / "seen.txt").read_text() == f"{mine}old content\n"
    assert (with_lfs / "old.bin").read_text() == "old content\nmore\n"
    assert (with_lfs / "new.bin").read_text() == "new\n"


@pytest.mark.parametrize("how", ["worktree", "repo"])
async def test_a_push_uploads_lfs_files(user, with_lfs, client, tmp_path, monkeypatch, how):
    git(tmp_path, "init", "-q", "--bare", "-b", "main", "remote.git")
    git(with_lfs, "remote", "add", "origin", url := f"file://{tmp_path}/remote.git")
    git(with_lfs, "lfs", "push", "origin", "main")
    git(with_lfs, "push", "origin", "main")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "me")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "me@example.invalid")
    options = {"repo": url, "cwd": None, "worktree": None} if how == "repo" else {}
    await (await in_worktree(user, client, "echo new > new.bin", **options)).push()
    stored = (tmp_path / "remote.git/lfs/objects").glob("*/*/*")
    assert sorted(path.read_text() for path in stored) == ["new\n", "old content\n"]


async def test_a_filter_holds_both_ways_and_in_a_submodule(user, with_secret, desktop, tmp_path):  # noqa: F811
    (library := tmp_path / "library").mkdir()
    git(
        with_secret,
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        make_repository(library),
        "lib",
    )
    git(with_secret, "commit", "-qm", "lib")
    for way in ("clean", "smudge"):
        git(with_secret / "lib", "config", f"filter.inner.{way}", ROT13)
    user.write("lib/.gitattributes", "*.key filter=inner\n")
    work = shell(
        "cp a.key seen.txt; echo hidden >> a.key",
        COMMIT,
        "cd lib; echo hidden > b.key; git add .",
        COMMIT,
    )
    run = await desktop.run(work, worktree=True, sandbox="strict")
    handle = await desktop.client.run(run.run_id)
    (diff,) = await handle.diff()
    assert (diff.patch.count(b"+uvqqra"), diff.patch.count(b"hidden")) == (2, 0)
    await handle.apply()
    texts = [(with_secret / name).read_text() for name in ("seen.txt", "a.key", "lib/b.key")]
    assert texts == ["first\n", "first\nhidden\n", "hidden\n"]


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        ("echo hidden > a.key", {"ship": True, "worktree": None}, "needs the filter rot"),
        ("echo '*.x filter=plain' >> .gitattributes; echo hidden > a.x", {}, "the filter plain"),
        ("git config filter.rot.clean false; echo hidden > b.key", {}, "a filter failed"),
        (
            "echo hidden > a.key; touch -d yesterday a.key; "
            + COMMIT.replace("git", "git -c filter.rot.clean=false"),
            {},
            "without its filter rot",
        ),
    ],
)
async def test_nothing_is_stored_unfiltered(user, with_secret, client, command, options, cause):
    run = await (await in_worktree(user, client, command, **options)).show()
    assert run.status == "failed"
    assert cause in run.error
    assert not any(worktree.has_changes for worktree in run.worktrees)


async def test_edits_after_the_last_step_are_not_passed_over(user, repo, client):
    handle = await in_worktree(user, client, "echo theirs > made")
    (worktree,) = (await handle.show()).worktrees
    (mine := Path(worktree.directory, "mine")).write_text("mine")
    assert "lacks those edits" in user("runs", "diff", handle.run_id).stderr
    for command in ("apply", "push"):
        assert "after the run's last step" in user("runs", command, handle.run_id, code=1).error
    for method in (handle.apply, handle.push, handle.merge):
        with pytest.raises(AcpqError, match="after the run's last step"):
            await method()
    assert not (repo / "made").exists()
    mine.unlink()
    assert user("runs", "apply", handle.run_id).stdout == "made\n"


async def stored_bytes(client):
    return (await client._link.store.js.state(OBJECTS))["bytes"]


async def test_a_large_untracked_file_is_stored_only_once_and_only_to_travel(user, repo, client):
    content = random.Random(0).randbytes(2 * MIB)
    (repo / "data").write_bytes(content)
    before = await stored_bytes(client)
    local = await in_worktree(user, client, "wc -c < data > size.txt")
    assert await stored_bytes(client) - before < MIB
    git(repo, "clone", "-q", ".", other := repo.with_name("other"))
    assert (await local.apply(cwd=other)).files == ["size.txt"]

    shipped = {"ship": True, "worktree": None}
    first, second = [await in_worktree(user, client, "echo x >> data", **shipped) for _ in range(2)]
    assert 2 * MIB < await stored_bytes(client) - before < 3 * MIB
    await client.clean(first.run_id, force=True)
    assert (await second.apply()).files == ["data"]
    assert (repo / "data").read_bytes() == content + b"x\n"
    await client.clean(second.run_id, force=True)
    with anyio.fail_after(20):
        while await stored_bytes(client) - before >= MIB:
            await anyio.sleep(0.05)


async def test_a_change_to_a_large_untracked_file_outlasts_git_gc(user, repo, client):
    (repo / "data").write_bytes(random.Random(1).randbytes(MIB))
    handle = await in_worktree(user, client, "echo x >> data")
    (repo / "data").unlink()
    git(repo, "gc", "-q", "--prune=now")
    (diff,) = await handle.diff()
    assert b"GIT binary patch" in diff.patch


async def test_a_shared_file_survives_a_crash_or_a_rival_at_each_write(client, monkeypatch):
    js, content = client._link.store.js, new_id().encode()
    objects, first, second = ObjectStore(js), new_id(), new_id()

    async def cut_short(point, work):
        def passed(name):
            if name == point:
                raise InterruptedError

        with monkeypatch.context() as patch, pytest.raises(InterruptedError):  # noqa: PT012
            patch.setattr(crashpoints, "passed", passed)
            await work

    await cut_short("worktree.file_held", put_shared(objects, first, content))
    old = await put_shared(objects, first, content)
    await client._link.store.remove(OBJECTS, f"{first}.>")
    await cut_short("worktree.file_retired", delete_unheld(js, old.digest))
    new = await put_shared(objects, second, content)
    await delete_unheld(js)
    assert await objects.get(new) == content
    assert await js.first(OBJECTS, f"{old.owner}.>") is None
