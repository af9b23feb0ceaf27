"""An agent's commits are never lost unseen, and never bring the user's uncommitted files along."""

import os
import subprocess
from pathlib import Path

import pytest

from acpq.errors import AcpqError
from acpq.git.history import left_behind
from acpq.git.local_worktree import LocalWorktree
from acpq.git.repository import Repository
from acpq_worker.worktrees.removal import remove
from tests.worker.worktrees.repos import git, in_worktree

pytestmark = pytest.mark.anyio

COMMIT = "echo p > p; git add p; git commit -qm precious"
DETACHED = f"git checkout -q --detach; {COMMIT}"
BACK = "git checkout -q main"
AMEND = "echo q > p; git commit -qa --amend -m amended"
OTHER = "echo o > o; git add o; git commit -qm other"


@pytest.fixture
def repo(repo):
    git(repo, "config", "user.name", "configured")
    git(repo, "config", "user.email", "configured@example.invalid")
    return repo


@pytest.mark.parametrize(
    ("commands", "subjects"),
    [
        (f"{DETACHED}; {BACK}", ["precious"]),
        (f"{DETACHED}; {OTHER}; git switch -q main", ["other"]),
        (f"{DETACHED}; {AMEND}; {BACK}", ["amended"]),
        (f"{DETACHED}; {BACK}; git checkout -q -; {BACK}", ["precious"]),
        (f"{DETACHED}; git branch saved; {BACK}", []),
        (f"{DETACHED}; {BACK}; git merge -q @{{-1}}; {AMEND}", []),
        (f"{DETACHED}; {BACK}; {OTHER}; git cherry-pick @{{-1}}", []),
        (f"{DETACHED}; git reset -q --hard HEAD~; {BACK}", []),
        (f"{COMMIT}; git checkout -q HEAD~; {BACK}; {AMEND}", []),
        (f"{COMMIT}; {AMEND}; git checkout -q HEAD@{{1}}; {BACK}", []),
        (f"{COMMIT}; git checkout -qb side HEAD~; {OTHER}; {BACK}; git rebase -q side", []),
    ],
)
def test_only_commits_that_nothing_replaced_count_as_left_behind(repo, commands, subjects):
    env = {"PATH": os.environ["PATH"]}
    subprocess.run(["sh", "-ec", commands], cwd=repo, env=env, check=True)
    found = left_behind(Repository.around(repo, env), ["--branches"])
    assert [git(repo, "log", "-1", "--format=%s", commit) for commit in found] == subjects


async def test_a_commit_that_was_left_behind_is_named_and_kept(user, repo, client):
    command = f"b=$(git branch --show-current); {DETACHED}; git checkout -q $b"
    handle = await in_worktree(user, client, command, base="HEAD")
    (worktree,) = (await handle.show()).worktrees
    assert worktree.is_pending
    (commit,) = worktree.left_behind
    assert f"{commit[:12]} left behind" in user("runs", "show", handle.run_id).stdout
    for bring in (handle.apply, handle.merge, handle.push):
        with pytest.raises(AcpqError, match=f"left the commit {commit[:12]} behind"):
            await bring()
    assert (await handle.show()).worktrees[0].is_pending
    local = LocalWorktree(client._link.home, Path(worktree.directory).name, user.env)
    remove(local, local.read())
    assert git(worktree.directory, "log", "-1", "--format=%s", "HEAD@{1}") == "precious"


async def test_a_merge_commit_brings_none_of_my_uncommitted_files(user, repo, client):
    user.write("mine.txt", "mine\n")
    user.write("b.txt", "mine\n")
    handle = await in_worktree(user, client, "echo p > p; git add -A; git commit -qm theirs")
    assert (await handle.merge("merge")).files == ["p"]
    assert git(repo, "show", "--format=%s", "--name-only", "HEAD^2").split() == ["theirs", "p"]
    assert git(repo, "status", "--porcelain") == "M b.txt\n?? mine.txt"
