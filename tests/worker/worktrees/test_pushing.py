"""Pushing a run's changes to a bare remote, and giving them up."""

import os
from pathlib import Path

import pytest

from acpq import AcpqError
from tests.rig.waiting import eventually
from tests.worker.worktrees.repos import LINES, branches_of, git, in_worktree, make_repository

pytestmark = pytest.mark.anyio


@pytest.fixture
def remote(repo, tmp_path, user, monkeypatch):
    remote = tmp_path / "é remote.git"
    git(tmp_path, "clone", "-q", "--bare", repo, remote)
    git(repo, "remote", "add", "origin", remote)
    monkeypatch.setattr(os, "environ", dict(user.env))
    return remote


def log(repository, branch):
    return git(repository, "log", "--format=%s", "--topo-order", branch).splitlines()


def commit_on(remote, branch, subject):
    commit = git(remote, "commit-tree", "-m", subject, "-p", branch, f"{branch}^{{tree}}")
    git(remote, "update-ref", f"refs/heads/{branch}", commit)
    return commit


async def test_a_push_keeps_commits_can_be_repeated_and_overwrites_nothing(
    user, client, repo, remote
):
    edit = "echo c > c.txt; git add c.txt; git commit -qm mine; echo d > d.txt; echo x > x.log"
    handle = await in_worktree(user, client, edit)
    run, main = handle.run_id, git(remote, "rev-parse", "main")
    hook = remote / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho frozen until Monday\nexit 1\n")
    hook.chmod(0o755)
    reason = ".git: remote: frozen until Monday (pre-receive hook declined); the work is kept"
    assert reason in user("runs", "push", run, code=1).error
    assert run in (await client.clean(run)).spared
    hook.unlink()

    pushed = user("runs", "push", run, "-m", "the rest é", "--json").json

    branch = f"acpq/{run}"
    assert (pushed["branch"], pushed["isNew"]) == (branch, True)
    assert log(remote, branch) == ["the rest é", "mine", "first"]
    assert git(remote, "rev-parse", f"{branch}^") == git(repo, "rev-parse", branch)
    assert git(remote, "diff", "--name-only", "main", branch) == "c.txt\nd.txt"
    review = commit_on(remote, branch, "review")
    again = await handle.push(message="another")
    assert (again.commit, again.is_new) == (pushed["commit"], False)
    assert git(remote, "rev-parse", branch, "main").split() == [review, main]

    git(remote, "branch", "theirs", "main")
    theirs = commit_on(remote, "theirs", "theirs")
    with pytest.raises(AcpqError, match="has commits that are not the run's"):
        await handle.push(branch="theirs")
    assert git(remote, "rev-parse", "theirs") == theirs
    for name in ("", "HEAD", "-f", "a:main", "@{-1}", "a b"):
        with pytest.raises(AcpqError, match="as a branch's name"):
            await handle.push(branch=name)
    await handle.push(branch="main", message="landed")
    assert log(remote, "main") == ["landed", "mine", "first"]
    (worktree,) = (await handle.show()).worktrees
    assert (worktree.pushed, worktree.applied) == ("main", False)
    assert (await handle.push()).branch == branch
    assert git(repo, "for-each-ref", "refs/acpq") == git(repo, "status", "--porcelain") == ""
    assert (await client.clean(run)).cleaned == [run]


async def test_the_users_uncommitted_files_are_never_pushed(user, client, repo, remote):
    user.write("secret.txt", "private\n")
    user.write("a.txt", LINES.replace("line 0\n", "private\n"))
    edit = (
        "git add -A; git commit -qm all; sed -i.log 's/line 10/fixed/' a.txt; git commit -qam fix"
    )
    handle = await in_worktree(user, client, f"{edit}; echo d > d.txt")
    git(repo, "config", "remote.origin.pushUrl", remote)
    git(repo, "config", "remote.origin.url", repo / "no such remote")

    await handle.push(branch="fix", message="rest")

    assert log(remote, "fix") == ["rest", "fix", "first"]
    assert git(remote, "show", "fix:a.txt") == LINES.replace("line 10", "fixed").strip()
    built_on = await in_worktree(user, client, "echo more >> secret.txt")
    with pytest.raises(AcpqError, match=r"build on your uncommitted ones in secret\.txt"):
        await built_on.push()
    assert "private" not in git(remote, "log", "--all", "-p")


async def test_work_in_a_submodule_is_pushed_first_and_without_my_edits(
    user, client, repo, remote, tmp_path
):
    (tmp_path / "library").mkdir()
    library, allow = tmp_path / "library.git", ("-c", "protocol.file.allow=always")
    git(tmp_path, "clone", "-q", "--bare", make_repository(tmp_path / "library"), library)
    git(repo, *allow, "submodule", "add", library, "lib")
    git(repo, "commit", "-qm", "lib")
    user.write("lib/secret.txt", "private\n")
    inside = "cd lib; echo c > c.txt; git add -A; git commit -qm inside; cd .."
    handle = await in_worktree(user, client, f"{inside}; git commit -qam moved; echo d > lib/d.txt")
    hook = library / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho read-only\nexit 1\n")
    hook.chmod(0o755)
    with pytest.raises(AcpqError, match=r"library\.git: remote: read-only"):
        await handle.push(branch="fix")
    assert git(remote, "branch", "--list", "fix") == ""
    hook.unlink()

    await handle.push(branch="fix", message="rest")

    assert not (await handle.push()).is_new
    assert log(remote, "fix") == ["rest", "moved", "lib", "first"]
    assert log(library, "fix") == ["rest", "inside", "first"]
    assert git(remote, "rev-parse", "fix:lib", "fix^:lib") == git(
        library, "rev-parse", "fix", "fix^"
    )
    assert git(library, "diff", "--name-only", "main", "fix") == "c.txt\nd.txt"
    assert "private" not in git(library, "log", "--all", "-p")
    assert (await handle.apply(exclude=["lib/c.txt"])).files == ["lib/d.txt"]
    await handle.push(branch="main")
    assert log(library, "main") == ["first"]
    assert git(remote, "rev-parse", "main:lib") == git(
        library, "rev-parse", f"acpq/{handle.run_id}"
    )


FORKED = """
    import subprocess
    from acpq import Flow
    flow = Flow("forked")
    @flow.compute
    def prepare(ctx):
        subprocess.run("echo p > p.txt; git add -A; git commit -qm prepared", shell=True)
        return ["x", "y"]
    @flow.action
    def edit(ctx):
        open(f"{ctx.item}.txt", "w").write("new\\n")
        return ctx.diff() if ctx.item == "y" else ctx.push(branch="x", message="x").commit
    @flow.action
    def done(ctx):
        return [*ctx.branches, ctx.diff(1), ctx.push(1, branch="y").branch]
    flow.fan_out(prepare, to=edit, join=done, worktree=True)
"""


def test_a_flow_pushes_branches_with_their_parents_work(user, repo, remote):
    user.write("secret.txt", "private\n")

    run = user("submit", user.write("../f.py", FORKED), "-a", "demo", "--worktree", "--json").json

    commit, own_diff, diff_at_join, branch = run["outputs"]["done"]
    assert commit == git(remote, "rev-parse", "x")
    assert own_diff == diff_at_join
    assert own_diff.startswith("diff --git a/y.txt b/y.txt\n")
    assert log(remote, branch) == ["forked: 1", "prepared", "first"]
    assert git(remote, "diff", "--name-only", "main", "x") == "p.txt\nx.txt"
    assert "private" not in git(remote, "log", "--all", "-p")
    assert [worktree["pushed"] for worktree in run["worktrees"]] == [None, "x", "y"]


async def test_part_of_a_change_is_applied_and_the_rest_discarded(user, client, repo):
    edit = "mkdir gen; echo 1 > gen/one; mv a.txt moved.lock; echo c >> b.txt; echo x > x.log"
    handle = await in_worktree(user, client, edit)
    run = handle.run_id
    stat = user("runs", "diff", run, "--stat").stdout
    assert stat.endswith(" 3 files changed, 2 insertions(+)\n")
    with pytest.raises(AcpqError, match="no remote named origin"):
        await handle.push()

    applied = user("runs", "apply", run, *(f"--exclude={p}" for p in ("gen/", "*.lock", "typo")))

    assert (applied.stdout, git(repo, "status", "--porcelain")) == ("b.txt\n", "M b.txt")
    assert "no changed file matches 'typo'" in applied.stderr
    assert run in (await client.clean(run)).spared
    (worktree,) = user("runs", "discard", run, "--json").json
    assert worktree["discarded"]
    assert not Path(worktree["directory"]).exists()
    assert branches_of(repo) == []
    assert (await client.clean(run)).cleaned == [run]

    (worktree,) = await (await in_worktree(user, client, edit)).discard()
    await eventually(lambda: not Path(worktree.directory).exists(), "the worker's removal")
