"""Agents that merge, rebase or stop halfway, and the commits that acpq makes for the user."""

import shlex
from functools import partial
from pathlib import Path

import pytest

from acpq.errors import AcpqError
from tests.acpq.presets.cast import PAIR, cast, emit
from tests.worker.worktrees import repos
from tests.worker.worktrees.repos import files_in, git

pytestmark = pytest.mark.anyio

OWN = "echo own > own.txt; git add own.txt; git commit -qm own"
THEIRS = "echo theirs > b.txt; git commit -qam theirs"
# Here the agent also plays the user, in the checkout that a sandbox would make read-only.
UNCONFINED = {"sandbox": "off"}
in_worktree = partial(repos.in_worktree, **UNCONFINED)


def meanwhile(repo, command="echo mine > mine.txt; git add mine.txt; git commit -qm mine"):
    """A command by which the user works in their own checkout while the agent runs."""
    return f"(cd {shlex.quote(str(repo))}; {command})"


def subjects(repo, branch="HEAD"):
    return git(repo, "log", "--topo-order", "--format=%s", branch).splitlines()


@pytest.fixture
def repo(repo):
    git(repo, "config", "user.name", "configured")
    git(repo, "config", "user.email", "configured@example.invalid")
    return repo


@pytest.mark.parametrize(
    ("command", "named"),
    [
        (f"{THEIRS}; git merge main", "unfinished merge and unresolved conflicts in b.txt"),
        (f"{THEIRS}; git merge main; git add .", "unfinished merge"),
        (f"{THEIRS}; git rebase main", "unfinished rebase and unresolved conflicts in b.txt"),
        (f"{THEIRS}; git cherry-pick main", "unfinished cherry-pick and .* b.txt"),
        (f"{THEIRS}; git revert main", "unfinished revert and .* b.txt"),
        ("echo x > b.txt; git stash; git merge main; git stash pop", "conflicts in b.txt"),
        (f"{THEIRS}; git merge main; git commit -am done", "conflict markers in b.txt"),
    ],
)
async def test_unfinished_work_is_refused(user, repo, client, command, named):
    mine = meanwhile(repo, "echo mine > b.txt; git commit -qam mine")
    handle = await in_worktree(user, client, f"{mine}; {command}; true")
    for bring in (handle.merge,) if "markers" in named else (handle.merge, handle.apply):
        with pytest.raises(AcpqError, match=named):
            await bring()
    assert subjects(repo) == ["mine", "first"]
    assert git(repo, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("command", "strategy"),
    [
        (f"{OWN}; git merge --no-edit main", "rebase"),
        (f"{OWN}; git merge --no-edit main", "merge"),
        (f"git merge main; {OWN}", "squash"),
        (f"{OWN}; git rebase main", "rebase"),
        (f"{OWN}; git pull --rebase . main", "squash"),
        (f"git reset --hard main; {OWN}", "rebase"),
        (f"git merge --squash main; {OWN}", "squash"),
        (f"git checkout -b fix main; {OWN}; git tag v1; git push . HEAD:refs/remotes/o/x", "merge"),
    ],
)
async def test_commits_that_a_run_takes_in_are_not_its_changes(
    user, repo, client, command, strategy
):
    git(repo, "config", "core.logAllRefUpdates", "false")
    handle = await in_worktree(user, client, f"{meanwhile(repo)}; {command}")
    (diff,) = await handle.diff()
    assert diff.files == ["own.txt"]
    assert "mine" not in diff.text
    git(repo, "rm", "-q", "mine.txt")
    git(repo, "commit", "-qm", "second thoughts")
    assert (await handle.merge(strategy)).files == ["own.txt"]
    assert subjects(repo).count("mine") == 1
    assert ("own" in subjects(repo)) == (strategy != "squash")


@pytest.mark.parametrize("command", ["git merge --no-edit", "git rebase", "git reset --hard"])
async def test_another_branch_comes_home_only_with_a_merge_commit(
    user, repo, client, tmp_path, command
):
    git(repo, "checkout", "-qb", "other")
    git(repo, "add", user.write("other.txt", "other\n"))
    git(repo, "commit", "-qm", "other")
    git(repo, "checkout", "-q", "main")
    git(repo, "add", user.write("mine.txt", "mine\n"))
    git(repo, "commit", "-qm", "mine")
    git(tmp_path, "clone", "-q", "--no-local", "--single-branch", repo, "clone")
    handle = await in_worktree(user, client, f"{command} other; {OWN}")
    assert (await handle.apply(cwd=tmp_path / "clone")).files == ["own.txt"]
    assert (await handle.merge("merge")).files == ["other.txt", "own.txt"]


BRANCH_AND_TWO_COMMITS = (
    "git switch -qc other; echo o > other.txt; git add .; git commit -qm other; git switch -q main;"
    "echo 1 > mine.txt; git add .; git commit -qm one; echo 2 >> mine.txt; git commit -qam two"
)


@pytest.mark.parametrize(
    ("command", "strategy"),
    [
        ("git merge --no-edit other", "rebase"),
        ("git cherry-pick main~1", "rebase"),
        ("git cherry-pick -n main~1", "squash"),
        ("git cherry-pick -x other; git rebase main", "rebase"),
        ("git merge --squash other; git commit -m squashed", "rebase"),
        ("git merge --squash other", "squash"),
    ],
)
async def test_newer_branches_and_copied_commits_are_not_the_runs_changes(
    user, repo, client, command, strategy
):
    mine = meanwhile(repo, BRANCH_AND_TWO_COMMITS)
    handle = await in_worktree(user, client, f"{OWN}; {mine}; {command}")
    assert (await handle.diff())[0].files == ["own.txt"]
    assert (await handle.merge(strategy)).files == ["own.txt"]
    assert subjects(repo)[1:] == ["two", "one", "first"]


@pytest.mark.parametrize("copy", ["cherry-pick other", "merge --squash other; git commit -m all"])
async def test_an_edit_to_a_copied_file_is_all_that_the_diff_has(user, repo, client, copy):
    mine = meanwhile(repo, BRANCH_AND_TWO_COMMITS)
    handle = await in_worktree(user, client, f"{OWN}; {mine}; git {copy}; echo more >> other.txt")
    assert "\n o\n+more\n" in (await handle.diff())[0].text


@pytest.mark.parametrize(
    "command",
    [
        "echo o > other.txt; git add .; git stash; git stash pop",
        "git switch -c side; echo x > other.txt; git add .; git commit -m x;"
        "git push . HEAD:refs/remotes/o/side; git switch -; git merge --squash side",
        "git switch -c side; echo x > other.txt; git add .; git commit -m x;"
        f"git push . HEAD:refs/remotes/o/side; git switch -; {OWN}; git cherry-pick side",
    ],
)
async def test_work_that_only_looks_copied_is_the_runs_own(user, repo, client, command):
    mine = meanwhile(repo, BRANCH_AND_TWO_COMMITS)
    handle = await in_worktree(user, client, f"{mine}; {command}")
    assert "other.txt" in (await handle.diff())[0].files


async def test_a_clone_tells_what_it_pulled_from_what_it_pushed(user, repo, client):
    push = "git push -q origin HEAD:refs/heads/pushed"
    command = f"{meanwhile(repo)}; {OWN}; {push}; git pull -q --no-rebase --no-edit origin main"
    handle = await in_worktree(user, client, command, repo=repo.as_uri(), cwd=None, worktree=None)
    assert (await handle.apply(cwd=repo)).files == (await handle.diff())[0].files == ["own.txt"]


async def test_commits_that_an_agent_made_elsewhere_are_its_own(user, repo, client, tmp_path):
    aside = f"git worktree add -b aside {tmp_path}/aside; (cd {tmp_path}/aside; {OWN})"
    command = f"{meanwhile(repo)}; {aside}; git merge aside; git merge --no-edit main"
    assert (await (await in_worktree(user, client, command)).diff())[0].files == ["own.txt"]


async def test_a_resolved_conflict_with_my_new_commit_applies(user, repo, client):
    user.write("draft.txt", "uncommitted\n")
    mine = meanwhile(repo, "echo mine > b.txt; git commit -qam mine")
    command = f"{mine}; {THEIRS}; git merge main; echo both > b.txt; git commit -qam resolved"
    assert (await (await in_worktree(user, client, command)).apply()).files == ["b.txt"]
    assert (repo / "b.txt").read_text() == "both\n"


async def test_a_retry_goes_back_to_before_the_unfinished_merge(user, repo, client, tmp_path):
    mine = meanwhile(repo, "echo mine > b.txt; git commit -qam mine")
    first = f"touch {tmp_path}/tried; {mine}; {THEIRS}; git merge main"
    command = f"if test -e {tmp_path}/tried; then {OWN}; else {first}; false; fi"
    flow = f"""
        from acpq import Flow
        flow = Flow("twice")
        @flow.shell
        def work(ctx):
            return ["sh", "-c", {command!r}]
    """
    path = user.write("../twice.py", flow)
    failed = user("submit", path, "-a", "demo", "--worktree", "--format", "json", code=1).json
    retry = user("runs", "retry", failed["runId"], "--format", "json").json
    assert (await (await client.run(retry["runId"])).merge("rebase")).files == ["own.txt"]


async def automerge(user, client, command):
    options = cast(
        user, maker=[[{"shell": command}, emit("work.ready")]], judge=[emit("task.complete")]
    )
    preset = str(user.write("../pair.toml", PAIR))
    settings = {"worktree.automerge": True}
    handle = await client.presets.run(preset, "make tea", settings=settings, **options | UNCONFINED)
    return await handle.wait()


@pytest.mark.parametrize("then", ["true", "git worktree add ../second main"])
async def test_automerge_lands_on_the_branch_that_the_run_started_from(user, repo, client, then):
    before = files_in(repo)
    run = await automerge(user, client, f"{meanwhile(repo, f'git switch -c other; {then}')}; {OWN}")
    assert run.ok, run.error
    assert (subjects(repo, "main"), subjects(repo)) == (["make tea", "first"], ["first"])
    assert files_in(repo) == before
    assert (repo / "../second/own.txt").exists() == (then != "true")


async def test_automerge_fails_and_keeps_the_work_if_that_branch_is_gone(user, repo, client):
    run = await automerge(user, client, f"{meanwhile(repo, 'git branch -m renamed')}; {OWN}")
    assert "the branch main that the run started from is gone" in run.error
    assert subjects(repo) == ["first"]
    assert (await (await client.run(run.run_id)).merge()).files == ["own.txt"]


async def test_automerge_refuses_an_unfinished_merge_until_it_is_finished(user, repo, client):
    mine = meanwhile(repo, "echo mine > b.txt; git commit -qam mine")
    run = await automerge(user, client, f"{mine}; {THEIRS}; git merge main; true")
    assert "unresolved conflicts in b.txt" in run.error
    assert subjects(repo) == ["mine", "first"]
    directory = Path((await (await client.run(run.run_id)).show()).worktrees[0].directory)
    (directory / "b.txt").write_text("both\n")
    git(directory, "commit", "-qam", "resolved")
    user("runs", "retry", run.run_id)
    assert git(repo, "show", "main:b.txt") == "both"


async def test_automerge_without_an_identity_is_refused_before_any_turn(user, repo, client):
    git(repo, "config", "--remove-section", "user")
    git(repo, "config", "user.useConfigOnly", "true")
    user.env = {name: value for name, value in user.env.items() if not name.startswith("GIT_")}
    with pytest.raises(AcpqError, match="does not know who commits"):
        await automerge(user, client, OWN)
    assert not user.agent_log.exists()


async def test_commits_have_my_identity_and_signature(user, repo, client, tmp_path):
    handle = await in_worktree(user, client, f"{OWN} --date=@1000000000; echo x > x.txt")
    # It stands in for gpg, which git gives the commit and asks for a signature.
    signer = user.write(
        "../sign",
        """\
        #!/bin/sh
        cat > /dev/null; test -e "$0.unlocked" || exit 1
        printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo "signed with $3"
        """,
    )
    signer.chmod(0o755)
    git(repo, "config", "commit.gpgSign", "true")
    git(repo, "config", "gpg.program", signer)
    git(repo, "config", "user.signingKey", "my-key")
    me = {"GIT_AUTHOR_NAME": "Åsa", "GIT_AUTHOR_DATE": "@1200000000", "GIT_COMMITTER_NAME": "Bo"}
    merge = ("worktree", "merge", handle.run_id, "--strategy", "rebase")

    assert "failed to sign" in user(*merge, env=me, code=1).error
    assert subjects(repo) == ["first"]
    (tmp_path / "sign.unlocked").touch()
    user(*merge, env=me)

    people = git(repo, "log", "-2", "--format=%an %at %cn").splitlines()
    assert people == ["Åsa 1200000000 Bo", "test 1000000000 Bo"]
    for commit in ("HEAD", "HEAD~"):
        assert "gpgsig signed with my-key" in git(repo, "cat-file", "commit", commit)
    assert git(repo, "cat-file", "commit", "HEAD~").endswith("\n\nown")
