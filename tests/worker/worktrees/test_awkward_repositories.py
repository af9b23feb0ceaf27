"""Sparse checkouts, hidden edits, nested repositories, and branches that are in acpq's way."""

import json
import shutil
from pathlib import Path

import pytest

from acpq.errors import AcpqError
from acpq.git.branches import free_branch
from acpq.git.repository import Repository
from tests.acpq.presets.cast import verb
from tests.rig.waiting import wait_until
from tests.worker.worktrees.repos import git, in_worktree, make_repository

pytestmark = pytest.mark.anyio

ALLOW_PATHS = ("-c", "protocol.file.allow=always")
INIT = "git -c protocol.file.allow=always submodule -q update --init"
OUTSIDE = (
    "mkdir -p notes; echo new > notes/new.txt; echo edited > notes/edit.txt; "
    "git rm -q --sparse notes/gone.txt; echo edited > app/app.txt"
)


@pytest.fixture
def wide(user, repo):
    for name in ("app/app.txt", "notes/edit.txt", "notes/gone.txt", "notes/same.txt"):
        user.write(name, f"{name}\n")
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "wide")
    return repo


@pytest.fixture
def with_submodule(repo, tmp_path):
    (library := tmp_path / "library").mkdir()
    git(repo, *ALLOW_PATHS, "submodule", "add", make_repository(library), "lib")
    git(repo, "commit", "-qm", "lib")
    return repo


@pytest.mark.parametrize(
    ("mine", "theirs", "how"),
    [
        ("app", "true", "apply"),
        ("--no-cone /app/", "true", "apply"),
        ("--sparse-index app", "true", "merge"),
        ("--sparse-index app", "git sparse-checkout disable", "apply"),
        (None, "git sparse-checkout set app", "apply"),
    ],
)
async def test_changes_outside_a_sparse_checkout_come_home(user, wide, client, mine, theirs, how):
    if mine:
        git(wide, "sparse-checkout", "set", *mine.split())
    handle = await in_worktree(user, client, f"{theirs}; {OUTSIDE}")
    wanted = ["app/app.txt", "notes/edit.txt", "notes/gone.txt", "notes/new.txt"]
    assert (await handle.diff())[0].files == wanted
    if how == "apply":
        assert (await handle.apply()).files == wanted
        assert (await handle.apply()).files == []
        git(wide, "add", "--all", "--sparse")
        git(wide, "commit", "-qm", "applied")
    else:
        await verb(user, client, "worktree", "merge", handle.run_id)
    changes = git(wide, "diff", "--name-status", "HEAD~").split()
    assert changes == [word for pair in zip("MMDA", wanted, strict=True) for word in pair]
    assert git(wide, "show", "HEAD:notes/edit.txt") == "edited"
    assert (wide / "notes/same.txt").exists() == (mine is None)


async def test_my_uncommitted_files_outside_a_sparse_checkout_go_along(user, wide, client):
    git(wide, "sparse-checkout", "set", "app")
    user.write("notes/draft.txt", "draft\n")
    user.write("notes/edit.txt", "mine\n")
    handle = await in_worktree(user, client, "cat notes/draft.txt notes/edit.txt > app/seen.txt")
    assert (await handle.apply()).files == ["app/seen.txt"]
    assert (wide / "app/seen.txt").read_text() == "draft\nmine\n"


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
async def test_hidden_edits_count_if_the_agents_and_stay_if_mine(user, repo, client, flag):
    git(repo, "update-index", flag, "a.txt")
    mine = user.write("a.txt", (repo / "a.txt").read_text().replace("line 0", "my secret"))
    edit = f"cp a.txt seen.txt; git update-index {flag} a.txt; echo theirs >> a.txt"
    handle = await in_worktree(user, client, edit)
    assert (await handle.apply()).files == ["a.txt", "seen.txt"]
    assert mine.read_text().startswith("my secret\n")
    assert mine.read_text().endswith("theirs\n")
    assert "secret" not in (repo / "seen.txt").read_text()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"{INIT}; cd lib; echo x >> b.txt; git stash -q", "lib"),
        ("git submodule deinit -f lib; echo x > lib/into-the-empty-directory.txt", "lib"),
        ("git init -q new; echo x > new/x.txt", "new"),
        ("git clone -q . new", "new"),
        (f"{INIT}; git -C lib commit --allow-empty -m x; git submodule update", "lib"),
        (f"{INIT}; git -C lib commit --allow-empty -m x; git submodule deinit -f lib", "lib"),
    ],
)
async def test_work_in_a_nested_repository_is_named_and_never_counts_as_applied(
    user, with_submodule, client, command, name
):
    handle = await in_worktree(user, client, command)
    (worktree,) = (await handle.show()).worktrees
    assert (worktree.has_changes, worktree.files) == (True, [name])
    with pytest.raises(AcpqError, match=f"take it from {worktree.directory}/{name}"):
        await handle.apply()
    with pytest.raises(AcpqError, match=f"nested repository {name} is not pushed"):
        await handle.merge()
    assert git(with_submodule, "status", "--porcelain") == ""
    assert list((await client.clean(handle.run_id)).spared) == [handle.run_id]


async def test_the_files_beside_a_nested_repository_are_applied(user, repo, client):
    handle = await in_worktree(user, client, "git clone -q . copy; echo x > x.txt")
    with pytest.raises(AcpqError, match=r"applied x\.txt, but"):
        await handle.apply()
    assert git(repo, "status", "--porcelain") == "?? x.txt"
    assert not (repo / "copy").exists()


@pytest.mark.parametrize("then", ["update", "deinit -f lib"])
async def test_a_submodule_commit_that_was_pushed_is_no_change(user, with_submodule, client, then):
    commit = "git commit --allow-empty -m x; git commit --allow-empty --amend -m y"
    command = f"{INIT}; (cd lib; {commit}; git push origin HEAD:refs/heads/x); git submodule {then}"
    handle = await in_worktree(user, client, f"{command}; echo x > x.txt")
    assert (await handle.apply()).files == ["x.txt"]


async def test_untouched_nested_repositories_are_no_change(user, with_submodule, client):
    git(with_submodule / "lib", "commit", "--allow-empty", "-qm", "mine, and not recorded")
    git(with_submodule, "clone", "-q", ".", "my clone")
    handle = await in_worktree(user, client, f"{INIT}; cp lib/b.txt seen.txt")
    assert (await handle.apply()).files == (await handle.diff())[0].files == ["seen.txt"]


@pytest.mark.parametrize("mine", [["acpq"], ["ACPQ", "acpq-2"]])
async def test_a_branch_in_the_way_gives_the_worktree_another(user, repo, client, mine):
    for name in mine:
        git(repo, "branch", name)
    handle = await in_worktree(user, client, "echo x > x.txt; git add .; git commit -qm theirs")
    (worktree,) = (await handle.show()).worktrees
    assert worktree.git_branch == f"acpq-{len(mine) + 1}/{handle.run_id}"
    assert git(repo, "log", "-1", "--format=%s", worktree.git_branch) == "theirs"
    assert (await handle.apply()).files == ["x.txt"]


@pytest.mark.parametrize(
    ("mine", "wanted"),
    [("acpq/run", "acpq/run"), ("acpq/run", "acpq/run/0"), ("acpq/run/x", "acpq/run")],
)
def test_a_branch_under_acpqs_own_names_is_never_overwritten(user, repo, mine, wanted):
    first = git(repo, "rev-parse", "HEAD")
    git(repo, "commit", "--allow-empty", "-qm", "later")
    git(repo, "branch", mine)
    chosen = free_branch(Repository.around(repo, user.env), wanted, first, is_ours=False)
    assert chosen == wanted.replace("acpq", "acpq-2")


async def test_a_submodule_moved_to_a_published_commit_is_merged(
    user, with_submodule, client, tmp_path
):
    git(with_submodule, "config", "submodule.lib.ignore", "all")
    git(tmp_path / "library", "commit", "--allow-empty", "-qm", "newer")
    handle = await in_worktree(user, client, f"{INIT} --remote")
    user("worktree", "merge", handle.run_id)
    assert git(with_submodule, "rev-parse", "HEAD:lib") == git(
        tmp_path / "library", "rev-parse", "@"
    )


async def test_a_worktree_that_outlasts_its_run_is_listed_until_it_is_dropped(user, repo, client):
    async def listed():
        found = json.loads(await verb(user, client, "worktree", "list", "--json"))
        return [(w["status"], w["reason"]) for w in found if w["directory"] == str(directory)]

    handle = await in_worktree(user, client, "git init -q new; echo x > new/x.txt")
    directory = Path((await handle.show()).worktrees[0].directory)
    await client.clean(handle.run_id, force=True)

    assert await listed() == [("kept", "it has work in the nested repository new")]
    assert str(directory) in user("worktree", "list").stdout
    assert await verb(user, client, "worktree", "clean", handle.run_id) == 1
    assert (directory / "new/x.txt").exists()
    shutil.rmtree(repo / ".git")
    assert await listed() == [("kept", "git cannot read it")]
    await verb(user, client, "worktree", "clean", handle.run_id, "--force")
    wait_until(lambda: not directory.exists())
    assert await listed() == []
