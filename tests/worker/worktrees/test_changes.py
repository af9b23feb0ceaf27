"""A run's own worktree, and bringing its changes home."""

import shutil
from pathlib import Path

import pytest

from acpq import ConflictError
from acpq.errors import UsageError
from tests.rig.user import script
from tests.rig.waiting import wait_until
from tests.worker.worktrees.repos import (
    LINES,
    branches_of,
    files_in,
    git,
    in_worktree,
    make_repository,
)

pytestmark = pytest.mark.anyio

EVERY_KIND = r"""
echo committed > c.txt && git add c.txt &&
git -c core.hooksPath=/dev/null -c user.name=a -c user.email=a@a commit -qm mine &&
echo staged > s.txt && git add s.txt && mv a.txt 'é ü.txt' && chmod +x b.txt && ln -s b.txt link &&
printf '\0\1\377' > ./--binary && printf '\357\273\277caf\351\r\n' > crlf.txt && echo x > x.log
"""


@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
async def test_every_kind_of_change_comes_home_from_the_bundles(user, client, tmp_path, hash_name):
    repo = make_repository(user.cwd, f"--object-format={hash_name}")
    clones = [tmp_path / "applied", tmp_path / "patched"]
    for clone in clones:
        git(tmp_path, "clone", "-q", "--no-local", repo, clone)
    for name in ("post-checkout", "reference-transaction", "post-index-change", "pre-commit"):
        hook = repo / ".git/hooks" / name
        hook.write_text(f'#!/bin/sh\n[ "$GIT_AUTHOR_NAME" != acpq ] || touch {tmp_path}/hooked\n')
        hook.chmod(0o755)
    before = files_in(repo)
    nameless = {name: value for name, value in user.env.items() if not name.startswith("GIT_")}

    handle = await in_worktree(user, client, EVERY_KIND, env=nameless)

    (worktree,) = (await handle.show()).worktrees
    assert files_in(repo) == before
    assert git(repo, "log", "-1", "--format=%s", f"acpq/{handle.run_id}") == "mine"
    assert git(worktree.directory, "diff", "--cached", "--name-only") == "s.txt"
    wanted = files_in(Path(worktree.directory))
    del wanted["x.log"]
    assert len(wanted) == 8
    shutil.rmtree(worktree.directory)
    assert (await handle.apply(cwd=clones[0])).files == worktree.files
    (diff,) = await handle.diff(cwd=clones[1])
    git(clones[1], "apply", stdin=diff.patch)
    assert files_in(clones[0]) == files_in(clones[1]) == wanted
    assert not (tmp_path / "hooked").exists()


def test_uncommitted_changes_go_along_and_are_not_in_the_diff(user, repo):
    user.write("sub/draft.txt", "draft\n")
    user.write("a.txt", LINES.replace("line 0", "mine"))
    git(repo, "add", "a.txt")
    edit = "cat draft.txt; sed -i.log 's/line 10/theirs/' ../a.txt"
    flags = ("--agent", user.agent(), "--worktree", "--cwd", "sub", "--format", "quiet")

    ran = user(*flags, "exec", script({"shell": edit}))

    assert ran.stdout.strip() == "draft"
    assert "starts with the uncommitted changes" in ran.stderr
    run = branches_of(repo)[0].removeprefix("acpq/")
    assert f"acpq runs diff {run}" in ran.stderr
    patch = user("runs", "diff", run).stdout
    assert [line for line in patch.splitlines()[4:] if line[0] in "+-"] == ["-line 10", "+theirs"]
    user.write("a.txt", LINES.replace("line 0", "mine").replace("line 19", "later"))
    staged = git(repo, "diff", "--cached")
    assert user("runs", "apply", run).stdout == "a.txt\n"
    assert user("runs", "apply", run, "--format", "json").json["files"] == []
    assert {"mine", "theirs", "later"} < set((repo / "a.txt").read_text().split())
    assert git(repo, "diff", "--cached") == staged
    user.write("a.txt", LINES.replace("line 10", "no"))
    assert user("runs", "apply", run, "--format", "json", code=1).json["conflicts"] == ["a.txt"]


@pytest.mark.parametrize(
    ("command", "mine"),
    [
        ("echo theirs > b.txt", "b.txt"),
        ("rm b.txt", "b.txt"),
        ("echo theirs > x.log; git add -f x.log", "x.log"),
        ("echo theirs > d", "d/x.log"),
        ("mkdir x.log; echo theirs > x.log/f; git add -f x.log", "x.log"),
    ],
)
async def test_a_conflict_changes_nothing_and_names_the_file(user, repo, client, command, mine):
    handle = await in_worktree(user, client, f"echo new > new.txt; {command}")
    user.write(mine, "mine\n")
    before = files_in(repo)
    with pytest.raises(ConflictError) as raised:
        await handle.apply()
    assert raised.value.files == [mine]
    assert files_in(repo) == before
    assert not (await handle.show()).worktrees[0].applied


async def test_a_file_that_the_agent_has_git_ignore_is_not_deleted(user, repo, client):
    user.write("notes.txt", "mine\n")
    handle = await in_worktree(user, client, "echo notes.txt >> .gitignore")
    assert (await handle.apply()).files == [".gitignore"]
    assert (repo / "notes.txt").read_text() == "mine\n"


async def test_failed_and_cancelled_steps_keep_their_changes(user, repo, client, tmp_path):
    failed = await in_worktree(user, client, "echo x > failed.txt", {"exit": 1})
    steps = {"write": "cut.txt", "content": "x"}, {"write": str(tmp_path / "at"), "content": ""}
    cut = await client.exec(script(*steps, {"hang": True}), worktree=True, **user.options())
    wait_until((tmp_path / "at").exists)
    await cut.cancel()
    for handle, status, name in ((failed, "failed", "failed.txt"), (cut, "cancelled", "cut.txt")):
        assert (await handle.wait()).status == status
        assert (await handle.apply()).files == [name]


async def test_a_step_whose_changes_cannot_be_stored_fails(user, repo, client):
    run = await (await in_worktree(user, client, 'rm -r "$PWD"')).summary()
    assert (run.status, run.failure.code) == ("failed", "worktree")


async def test_what_a_worktree_needs_is_named(user, client):
    async def refusal(start=client.exec, **options):
        with pytest.raises(UsageError) as raised:
            await start("hi", **user.options() | options, worktree=True)
        return str(raised.value)

    assert "not in a git repository" in await refusal()
    assert "need git" in await refusal(env=user.env | {"PATH": str(user.cwd)})
    git(user.cwd, "init", "-q")
    assert "no commit" in await refusal()
    assert "saved session" in await refusal(client.session)
    assert not user.agent_log.exists()


async def test_only_worktrees_that_nobody_needs_are_removed(user, repo, client):
    cache = "mkdir __pycache__; touch __pycache__/5.log"
    commands = ["echo 1 > 1.txt", "echo 2 > 2.txt", "echo 3 > 3.txt", "echo 4 > 4.log", cache]
    applied, unapplied, edited, ignored, idle = handles = [
        await in_worktree(user, client, command) for command in commands
    ]
    where = {h: Path((await h.show()).worktrees[0].directory) for h in handles}
    await applied.apply()
    await edited.apply()
    (where[edited] / "by hand.txt").write_text("x")
    wait_until(lambda: not where[idle].exists())
    assert (where[ignored] / "4.log").exists()
    assert f"(4.log) stay in {where[ignored]}" in user("runs", "watch", ignored.run_id).stderr
    assert str(where[ignored]) in user("runs", "show", ignored.run_id).stdout
    assert where[applied].exists()

    done = await client.clean(edited.run_id, unapplied.run_id, applied.run_id, ignored.run_id)

    assert list(done.spared) == [unapplied.run_id]
    wait_until(lambda: not where[applied].exists() and not where[ignored].exists())
    assert (where[unapplied] / "2.txt").exists()
    user("runs", "clean", unapplied.run_id, "--force")
    wait_until(lambda: not where[unapplied].exists())
    assert (where[edited] / "by hand.txt").exists()
    assert branches_of(repo) == [f"acpq/{edited.run_id}"]
    assert len(git(repo, "worktree", "list").splitlines()) == 2
