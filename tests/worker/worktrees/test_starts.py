"""What a worktree starts with: its base, the included files and the commit hooks."""

import json
import os
from pathlib import Path

import pytest

from acpq.errors import GitError, UsageError
from acpq.git.included import copy_files, files_to_include
from acpq.git.repository import Repository
from tests.acpq.flows.author import Author
from tests.rig.user import script
from tests.worker.sandbox.conftest import bubblewrap, desktop  # noqa: F401
from tests.worker.sandbox.desktop import shell
from tests.worker.worktrees.repos import files_in, git, in_worktree, make_repository

pytestmark = pytest.mark.anyio

FORK = """
    @flow.compute
    def plan(ctx):
        Path("b.txt").write_text("planned")
        return [1, 2]
    @flow.compute
    def work(ctx):
        return Path("b.txt").read_text()
    @flow.compute
    def join(ctx):
        return ctx.branches
    flow.fan_out(plan, to=work, join=join, worktree=True, base=BASE)
"""


@pytest.fixture
def remote(repo, tmp_path):
    """The repository's origin, which is a commit ahead of it."""
    git(tmp_path, "clone", "-q", repo, remote := tmp_path / "the remote")
    git(repo, "remote", "add", "origin", remote)
    git(repo, "fetch", "-q")
    (remote / "b.txt").write_text("newer\n")
    git(remote, "commit", "-qam", "newer")
    return remote


async def test_a_base_is_fetched_and_has_nothing_uncommitted(user, repo, remote, client):
    user.write("mine.txt", "uncommitted")
    # Going back to the version that the local branch has is the run's own change.
    work = "(ls; cat b.txt) > seen.log; mv seen.log seen.txt; echo b > b.txt"
    for way in ({}, {"ship": True}):
        handle = await in_worktree(user, client, work, base="origin/main", **way)
        (worktree,) = (await handle.show()).worktrees
        assert worktree.files == ["b.txt", "seen.txt"]
        seen = Path(worktree.directory, "seen.txt").read_text()
        assert seen.split() == ["a.txt", "b.txt", "seen.log", "newer"]


async def test_a_base_that_cannot_be_had_starts_nothing(user, repo, remote, client):
    async def start(base, **more):
        await client.exec("hi", **user.options(), worktree=True, base=base, **more)

    with pytest.raises(GitError, match="origin/nope: couldn't find remote ref refs/heads/nope"):
        await start("nope")
    with pytest.raises(GitError, match="'main~9' is no commit"):
        await start("main~9")
    with pytest.raises(UsageError, match="--base cannot be '--all'"):
        await start("--all")
    remote.rename(remote.with_name("gone"))
    with pytest.raises(GitError, match=r"fetch origin/main: .*not appear to be a git repository"):
        await start("origin/main")
    assert not user.agent_log.exists()


async def test_a_fork_starts_from_its_own_base_or_the_runs(user, repo, remote, author):
    async def seen(own_base, **options):
        return (await author.outputs(FORK.replace("BASE", repr(own_base)), **options))["join"]

    assert await seen(None, base="origin/main") == ["newer\n"] * 2
    assert await seen(None, base="origin/main", worktree=True) == ["planned"] * 2
    assert await seen("origin/main", ship=True) == ["newer\n"] * 2


async def test_each_tick_of_a_loop_fetches_its_base(user, repo, remote, client):
    user.write(".acpqrc.json", json.dumps({"worktree": {"base": "origin/main"}}))
    flags = ("--agent", user.agent(), "--worktree", "--approve-all", "--format", "quiet")
    ahead = f"cd '{remote}'; echo newest > b.txt; git commit -qam newest >/dev/null"
    ticks = ("loop", "--interval", "10ms", "--max", 2)
    said = user(*flags, *ticks, script({"shell": f"cat b.txt; {ahead}; true"})).stdout
    assert said.split() == ["newer", "newest"]


@pytest.mark.parametrize(
    ("sandbox", "way"), [("auto", "worktree"), ("strict", "worktree"), ("strict", "ship")]
)
async def test_included_files_hooks_and_setup_in_a_sandbox(desktop, sandbox, way):  # noqa: F811
    user, repo = desktop.user, make_repository(desktop.cwd)
    user.write(".worktreeinclude", "env.log\nhidden.log\n")
    for name in ("env.log", "other.log", "flag.log", "hidden.log"):
        user.write(name, f"secret of {name}\n")
    user.write(".husky/_/.gitignore", "*\n")
    user.write(".husky/_/commit-msg", '#!/bin/sh\necho hooked >> "$1"\n').chmod(0o755)
    git(repo, "config", "core.hooksPath", ".husky/_")
    desktop.configure(hide=[str(repo / "hidden.log")])
    setup = 'mkdir -p "${npm_config_cache:-$HOME/.npm}/x" && cp env.log built.log'

    run = await desktop.run(
        shell("ls *.log > seen.txt", "git add seen.txt", "git commit -qm seen"),
        **{way: True},
        sandbox=sandbox,
        setup=setup,
        include=["flag.log"],
    )

    (worktree,) = run.worktrees
    assert (run.ok, worktree.files) == (True, ["seen.txt"])
    hidden = [] if sandbox == "strict" else ["hidden.log"]
    seen = git(worktree.directory, "show", "HEAD:seen.txt").split()
    assert seen == ["built.log", "env.log", "flag.log", *hidden]
    assert git(worktree.directory, "log", "-1", "--format=%B").split() == ["seen", "hooked"]


async def test_an_included_file_is_not_stored_even_if_it_is_committed(user, repo, client, tmp_path):
    git(tmp_path, "clone", "-q", repo, clone := tmp_path / "clone")
    secret = git(repo, "hash-object", user.write("env.log", "a secret"))
    work = "rm .gitignore; echo x > x.txt; git add -A; git commit -qm all"

    handle = await in_worktree(user, client, work, include=["env.log"])

    assert (await handle.apply(cwd=clone)).files == [".gitignore", "x.txt"]
    assert secret not in git(clone, "cat-file", "--batch-all-objects", "--batch-check")
    notices = [e.data["message"] async for e in handle.events() if e.type == "notice"]
    assert any("env.log" in notice for notice in notices)


def test_only_files_that_match_and_are_ignored_on_both_sides_are_copied(tmp_path):
    checkout, worktree, outside = (tmp_path / name for name in ("checkout", "worktree", "outside"))
    for folder in (checkout, worktree, outside):
        folder.mkdir()
        make_repository(folder)
    (checkout / ".gitignore").write_text("*.log\n*.key\n")
    rules = "\ufeff*.log\r\n!no.log\r\n*.txt\r\n*.key\r\n"
    (checkout / ".worktreeinclude").write_bytes(rules.encode())
    wanted = [":odd.log", "deep/é ü.log"]
    for name in (*wanted, "no.log", "new.txt", "only-here.key", "link/x.log", "home/key.log"):
        (checkout / name).parent.mkdir(exist_ok=True)
        (checkout / name).write_text(name)
    (worktree / "link").symlink_to(outside)
    before = files_in(worktree).keys()

    found = files_to_include(Repository.around(checkout, os.environ), (), [checkout / "home"])
    copied = copy_files(checkout, Repository.around(worktree, os.environ), found)

    assert copied == sorted(files_in(worktree).keys() - before) == wanted
    assert not (outside / "x.log").exists()


async def test_a_workspace_gives_worktrees_of_the_workers_checkout(cluster, tmp_path):
    (checkout := tmp_path / "site").mkdir()
    (make_repository(checkout) / "sub").mkdir()
    (checkout / "b.txt").write_text("uncommitted\n")
    (checkout / "env.log").write_text("the worker's\n")
    cluster.coordinator(wait=False)
    cluster.worker("--workspace", f"site={checkout}", wait=False)
    user, before = cluster.user, files_in(checkout)
    forking = FORK.replace("base=BASE", 'workspace="site", base="main"')
    async with user.client() as client:
        where = {"workspace": "site", "cwd": "sub", "include": ["env.log"]}
        handle = await in_worktree(user, client, "cat ../b.txt ../env.log > seen.txt", **where)
        forked = await Author(user, client).outputs(forking)
        (worktree,) = (await handle.show()).worktrees
    assert worktree.files == ["sub/seen.txt"]
    assert Path(worktree.directory, "sub/seen.txt").read_text() == "uncommitted\nthe worker's\n"
    assert forked["join"] == ["b\n", "b\n"]
    assert files_in(checkout) == before
