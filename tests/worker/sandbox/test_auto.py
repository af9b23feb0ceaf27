"""The default sandbox, judged by the files that are there afterwards."""

import pytest

from tests.worker.sandbox.desktop import shell, touch, write_through_acpq
from tests.worker.worktrees.repos import files_in, git, make_repository

pytestmark = pytest.mark.anyio


async def test_deny_all_leaves_the_directory_as_it_was(desktop):
    kept = desktop.user.write("kept.txt", "mine")
    tries = shell("> kept.txt", "rm kept.txt", "mkdir new", "sh -c 'touch grandchild'")
    run = await desktop.run(tries, {"write": "kept.txt.new", "content": ""}, permissions="deny-all")
    assert list(desktop.cwd.iterdir()) == [kept]
    assert kept.read_text() == "mine"
    assert run.steps[0].sandbox == "auto: the working directory is read-only"
    shown = desktop.user("runs", "show", run.run_id).stdout
    assert "sandbox:   auto: the working directory is read-only\n" in shown


async def test_a_warm_agent_serves_only_its_own_confinement(desktop):
    async def pid_after_writing(name, **options):
        quiet = touch(name) | {"quiet": True}
        return (await desktop.run(quiet, {"show": "pid"}, **options)).text

    free = await pid_after_writing("first")
    confined = await pid_after_writing("second", permissions="deny-all")
    assert confined != free
    assert await pid_after_writing("third") == free
    assert await pid_after_writing("fourth", permissions="deny-all") == confined
    assert await pid_after_writing("fifth", permissions="deny-all", sandbox="off") == free
    # A policy's rules come before the mode.
    await pid_after_writing("sixth", permissions="deny-all", policy={"autoApprove": ["edit"]})
    assert set(files_in(desktop.cwd)) == {"first", "third", "fifth", "sixth"}


async def test_an_agent_keeps_its_state_when_it_works_in_the_home_directory(desktop):
    # The last word makes acpq take the scripted agent for Codex.
    agent = f"{desktop.options()['agent']} --modes read-only --name codex-acp"
    tries = touch(".codex/session", ".profile")
    (await desktop.run(tries, agent=agent, cwd=desktop.home, permissions="deny-all")).check()
    assert set(files_in(desktop.home)) == {".codex/session"}


async def test_a_worktree_run_can_use_git_and_cannot_change_the_checkout(desktop):
    checkout, remote = make_repository(desktop.cwd), desktop.home / "remote.git"
    git(desktop.home, "clone", "-q", "--bare", checkout, remote)
    git(checkout, "remote", "add", "origin", remote)
    git(remote, "branch", "theirs")
    desktop.user.write("b.txt", "not committed")
    before, head = files_in(checkout), git(checkout, "rev-parse", "HEAD")
    ordinary = shell(
        "set -e",
        "echo new > new.txt; git add new.txt; git commit -qm work",
        "git branch spare; git branch -qD spare",
        "git fetch -q origin; git push -qu origin HEAD:pushed",
        "mkdir -p ~/.cache/pip; touch ~/.cache/pip/wheel",
    )
    run = await desktop.run(
        ordinary,
        touch(checkout / "a.txt", checkout / "stray.txt", checkout / ".git/hooks/pre-commit"),
        shell(f"cd '{checkout}'", "git commit -qam theirs", "git checkout -qb other"),
        {"terminal": "touch", "args": [str(checkout / "by-terminal")]},
        write_through_acpq(checkout / "by-acpq"),
        worktree=True,
    )
    assert run.steps[0].sandbox == "auto: your checkout is read-only"
    assert git(remote, "log", "-1", "--format=%s", "pushed") == "work", run.text
    assert git(checkout, "rev-parse", "origin/theirs") == head
    assert (desktop.home / ".cache/pip/wheel").exists()
    assert files_in(checkout) == before
    assert git(checkout, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD").split() == [
        head,
        "refs/heads/main",
    ]
    assert not (checkout / ".git/hooks/pre-commit").exists()
    assert run.worktrees[0].files == ["new.txt"]


async def test_a_missing_agent_is_named_in_a_sandbox_too(desktop):
    run = await desktop.run(agent="no-such-agent", permissions="deny-all")
    assert run.failure.code == "spawn"
    assert "'no-such-agent': not found on PATH" in run.error
