"""Submodules are checked out, and the work in them is stored, shown and applied."""

import shutil
from pathlib import Path

import pytest

from acpq.errors import ConflictError
from acpq.git.submodules import absolute_url
from tests.worker.worktrees.repos import files_in, git, in_worktree, make_repository

pytestmark = pytest.mark.anyio

ALLOW_PATHS = ("-c", "protocol.file.allow=always")
COMMIT = "git -c user.name=agent -c user.email=agent@example.invalid commit -qam"
WORK = (
    f"cat lib/b.txt lib/deep/b.txt > seen.txt; cd lib; echo theirs >> a.txt; {COMMIT} inside; "
    "echo new > new.txt; echo deeper >> deep/b.txt"
)
CHANGED = ["lib", "lib/a.txt", "lib/deep/b.txt", "lib/new.txt", "seen.txt"]
FORK = """
from pathlib import Path
from acpq import Flow

flow = Flow("fork")

@flow.action
def first(ctx):
    Path("lib/b.txt").write_text("parent\\n")
    return ["x", "y"]

@flow.action
def copy(ctx):
    Path(f"lib/{ctx.item}.txt").write_text(Path("lib/b.txt").read_text())

@flow.action
def join(ctx):
    ctx.apply(0, 1)

flow.fan_out(first, to=copy, join=join, worktree=True)
"""


@pytest.fixture
def project(repo, tmp_path):
    """It has the submodule `lib`, which has the submodule `deep`."""
    for name in ("library", "deep"):
        (tmp_path / name).mkdir()
        make_repository(tmp_path / name)
    git(tmp_path / "library", *ALLOW_PATHS, "submodule", "add", "../deep")
    git(tmp_path / "library", "commit", "-qm", "deep")
    git(repo, *ALLOW_PATHS, "submodule", "add", tmp_path / "library", "lib")
    git(repo, *ALLOW_PATHS, "submodule", "update", "--init", "--recursive")
    git(repo, "commit", "-qm", "lib")
    return repo


@pytest.mark.parametrize("how", ["auto", "ship", "repo"])
async def test_edits_and_commits_in_submodules_come_home(user, project, client, tmp_path, how):
    options = {
        "auto": {"sandbox": "auto"},
        "ship": {"ship": True, "worktree": None},
        "repo": {"repo": str(project), "worktree": None, "cwd": None},
    }[how]
    if how != "repo":
        user.write("lib/deep/b.txt", "mine\n")
        shutil.rmtree(tmp_path / "library")
    handle = await in_worktree(user, client, WORK, **options)
    run = await handle.show()
    assert run.worktrees[0].has_changes, run
    shutil.rmtree(run.worktrees[0].directory)

    (diff,) = await handle.diff(cwd=project)
    assert diff.files == CHANGED
    patched = shutil.copytree(project, tmp_path / "patched")
    git(patched, "apply", stdin=diff.patch)
    branch = git(project / "lib", "rev-parse", "main")
    assert (await handle.apply(cwd=project)).files == CHANGED
    assert (await handle.apply(cwd=project)).files == []
    assert files_in(patched) == files_in(project)
    assert (project / "seen.txt").read_text() == ("b\nb\n" if how == "repo" else "b\nmine\n")
    assert git(project / "lib", "log", "-1", "--format=%s") == "inside"
    assert git(project / "lib", "status", "--porcelain") == "M deep\n?? new.txt"
    assert git(project / "lib", "rev-parse", "main") == branch
    assert (await handle.show()).worktrees[0].applied


async def test_my_uncommitted_files_stay_out_of_the_commits_that_are_applied(user, project, client):
    for path in ("lib/mine.txt", "lib/b.txt", "lib/deep/mine.txt"):
        user.write(path, "mine\n")
    fix = f"echo fix >> a.txt; git add -A; {COMMIT} fix"
    handle = await in_worktree(user, client, f"cd lib/deep; {fix}; cd ..; {fix}")
    assert (await handle.apply()).files == ["lib", "lib/a.txt", "lib/deep", "lib/deep/a.txt"]
    lib, deep = project / "lib", project / "lib/deep"
    assert git(deep, "show", "--format=%s", "--name-only").split() == ["fix", "a.txt"]
    assert git(lib, "show", "--format=%s", "--name-only").split() == ["fix", "a.txt", "deep"]
    assert git(lib, "rev-parse", "HEAD:deep") == git(deep, "rev-parse", "HEAD")
    assert git(lib, "status", "--porcelain") == "M b.txt\n M deep\n?? mine.txt"
    git(project, "submodule", "update", "--recursive")
    for path in (lib / "mine.txt", lib / "b.txt", deep / "mine.txt"):
        assert path.read_text() == "mine\n"


async def test_commits_that_build_on_my_files_arrive_as_plain_changes(user, project, client):
    mine = user.write("lib/deep/mine.txt", "mine\n")
    work = f"cd lib/deep; echo more >> mine.txt; git add -A; {COMMIT} x; cd ..; {COMMIT} y"
    handle = await in_worktree(user, client, work)
    assert (await handle.apply()).files == ["lib/deep/mine.txt"]
    git(project, "submodule", "update", "--recursive")
    assert mine.read_text() == "mine\nmore\n"


async def test_branches_start_from_their_parents_submodules_and_merge_back(user, project, client):
    flow = user.cwd.with_name("flow") / "flow.py"
    flow.parent.mkdir()
    flow.write_text(FORK)
    handle = await client.submit(flow, repo=str(project), env=user.env)
    run = await handle.result()
    assert run.status == "completed", run.error
    assert (await handle.apply(cwd=project)).files == ["lib/b.txt", "lib/x.txt", "lib/y.txt"]
    assert (project / "lib/y.txt").read_text() == "parent\n"


async def test_a_conflict_in_a_submodule_changes_nothing(user, project, client):
    handle = await in_worktree(user, client, "echo x > x.txt; echo theirs > lib/b.txt")
    user.write("lib/b.txt", "mine\n")
    with pytest.raises(ConflictError) as conflict:
        await handle.apply()
    assert conflict.value.files == ["lib/b.txt"]
    assert not (project / "x.txt").exists()


async def test_my_edits_in_a_submodule_and_others_moves_of_it_are_no_change(user, project, client):
    git(project, "checkout", "-qb", "newer")
    git(project / "lib", "commit", "--allow-empty", "-qm", "newer")
    git(project, "commit", "-qam", "newer")
    git(project, "checkout", "-q", "main")
    git(project, "submodule", "update")
    user.write("lib/b.txt", "mine\n")
    handle = await in_worktree(user, client, "git merge newer; cp lib/b.txt seen.txt")
    (worktree,) = (await handle.show()).worktrees
    assert worktree.files == ["seen.txt"]
    assert Path(worktree.directory, "seen.txt").read_text() == "mine\n"
    assert (await handle.apply()).files == ["seen.txt"]


@pytest.mark.parametrize(
    ("url", "parent", "wanted"),
    [
        ("../lib.git", "https://example.invalid/a/app.git/", "https://example.invalid/a/lib.git"),
        ("../../b/lib", "git@example.invalid:a/app", "git@example.invalid:b/lib"),
        ("./lib", "/srv/app", "/srv/app/lib"),
        ("/srv/lib", "/srv/app", "/srv/lib"),
    ],
)
def test_a_relative_url_starts_at_the_parents(url, parent, wanted):
    assert absolute_url(url, parent) == wanted
