"""Copies of included files, and what a set-up command left, reach no remote and no branch."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from acpq.errors import AcpqError, UsageError
from acpq.git.included_copies import IncludedCopies, content_ids
from acpq.git.outgoing_secrets import KnownKeys
from acpq.git.redacting import KeyRedactor
from acpq.git.repository import Repository
from acpq.git.setup_commits import CleanedCommits, CommitCleaner
from acpq.git.snapshots import committed_snapshot
from acpq.util.limits import MIB
from tests.rig.user import script
from tests.rig.waiting import eventually
from tests.worker.worktrees.repos import LINES, git, in_worktree, make_repository
from tests.worker.worktrees.test_pushing import log, remote  # noqa: F401
from tests.worker.worktrees.test_submodules import ALLOW_PATHS, COMMIT, project  # noqa: F401

pytestmark = pytest.mark.anyio


def all_objects(repository):
    argv = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(argv, cwd=repository, capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    ("work", "named"),
    [
        ("cp env.log env.bak; mkdir c; mv env.log c/app.env", "c/app.env"),
        ("cp env.log bak; git add bak; git commit -qm a; git rm -q bak; git commit -qm b", "bak"),
    ],
)
async def test_a_copy_of_an_included_file_is_left_out(user, client, repo, remote, work, named):  # noqa: F811
    secret = git(repo, "hash-object", user.write("env.log", "TOKEN=secret\n"))

    handle = await in_worktree(user, client, f"{work}; echo k > k", include=["env.log"])

    assert (await handle.show()).worktrees[0].files == ["k"]
    pushed = await handle.push()
    assert git(remote, "diff", "--name-only", "main", pushed.branch) == "k"
    assert secret not in git(remote, "cat-file", "--batch-all-objects", "--batch-check")
    notices = [e.data["message"] async for e in handle.events() if e.type == "notice"]
    assert any(named in notice and "copy of an included" in notice for notice in notices)


async def test_a_copy_in_a_submodule_is_left_out(user, client, repo, tmp_path):
    (library := tmp_path / "library").mkdir()
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", make_repository(library), "s")
    git(repo, "commit", "-qm", "submodule")
    user.write("env.log", "TOKEN=secret\n")

    env = user.env | {"API_KEY": "hush0123456789"}
    work = "cp env.log s/env; echo k > s/k; printenv API_KEY > s/pasted"
    handle = await in_worktree(user, client, work, include=["env.log"], env=env)

    (diff,) = await handle.diff()
    assert (diff.redacted, "hush" in diff.text) == (["s/pasted"], False)
    assert (await (await go_on(client, handle, "rm s/pasted", env)).apply()).files == ["s/k"]


def test_work_that_only_equals_an_included_file_is_kept(tmp_path):
    repository = Repository.around(make_repository(tmp_path), os.environ)
    start = committed_snapshot(repository, repository.head())
    included = {"empty": b"", "braces": b"{}\n", "example": LINES.encode(), "crlf": b"KEY=1\r\n"}
    for name, content in included.items():
        (tmp_path / f"{name}.log").write_bytes(content)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "b.txt").write_bytes(included["crlf"])
    git(tmp_path, "-c", "core.autocrlf=input", "add", "-A")
    ids = content_ids(repository, [f"{name}.log" for name in included])

    files, _ = IncludedCopies(repository, start, ids).leave_out(
        repository, start, git(tmp_path, "write-tree"), start.head, ()
    )

    assert list(repository.differences(start.files, files)) == ["braces", "empty", "example"]


@pytest.mark.parametrize("way", ["push", "merge", "rebase"])
async def test_what_the_setup_left_is_in_no_commit(user, client, repo, remote, tmp_path, way):  # noqa: F811
    git(tmp_path, "clone", "-q", remote, clone := tmp_path / "clone")
    setup = "echo SETUP > .npmrc; echo SETUP >> a.txt; rm b.txt"
    work = (
        "git add -A; git commit -qm nothing; echo k > k; git add -A; git commit -qm work;"
        "sed -i s/line.0/first/ a.txt; git commit -qam edit"
    )
    handle = await in_worktree(user, client, work, setup=setup)

    if way == "push":  # The clone has only what the bundles bring.
        where, branch = remote, (await handle.push(cwd=clone)).branch
    else:
        await handle.merge(way)
        where, branch = repo, "main"

    assert log(where, branch)[way == "merge" :] == ["edit", "work", "first"]
    assert "SETUP" not in git(where, "log", "-p", "-m", branch)
    if way == "push":
        assert b"SETUP" not in all_objects(clone)
    first = git(where, "rev-list", "--max-parents=0", branch)
    assert git(where, "diff", "--name-only", first, branch).split() == ["a.txt", "k"]


def test_what_an_earlier_setup_left_is_taken_out_of_later_commits(tmp_path):
    repository = Repository.around(make_repository(tmp_path), os.environ)
    start = last = committed_snapshot(repository, repository.head())
    cleaned = CleanedCommits()
    for name in (".npmrc", "k"):
        (tmp_path / name).write_text(name)
        git(tmp_path, "add", "-A")
        git(tmp_path, "commit", "-qm", name)
        head = repository.head()
        changes = repository.differing_entries(start.head, head) if name == ".npmrc" else {}
        cleaner = CommitCleaner(repository, cleaned)
        head = cleaner.head_without_setup(repository, start, last, head, (), changes)
        last, cleaned = replace(last, head=head), cleaner.cleaned

    assert git(tmp_path, "log", "--format=", "--name-only", f"{start.head}..{head}") == "k"


SETUP_INSIDE = "echo SETUP > lib/.npmrc; echo SETUP >> lib/a.txt; echo SETUP > lib/deep/built"


async def test_what_the_setup_did_in_submodules_is_no_change(user, client, project):  # noqa: F811
    moved = f"cd lib/deep; echo SETUP > b.txt; {COMMIT} newer; git update-ref refs/remotes/o/m HEAD"
    handle = await in_worktree(user, client, "test -e lib/.npmrc", setup=f"{SETUP_INSIDE}; {moved}")

    run = await handle.show()
    assert run.ok, run.error
    assert await handle.diff() == []
    await eventually(lambda: not Path(run.worktrees[0].directory).exists())


async def test_commits_in_a_submodule_are_stored_without_the_setup(user, client, project, tmp_path):  # noqa: F811
    clone = tmp_path / "clone"
    git(tmp_path, *ALLOW_PATHS, "clone", "-q", "--recursive", project, clone)
    work = f"cd lib; echo k > k; git add -A; {COMMIT} inside; echo new > new; cd ..; {COMMIT} outer"
    handle = await in_worktree(user, client, work, setup=SETUP_INSIDE)

    assert (await handle.apply(cwd=clone)).files == ["lib", "lib/k", "lib/new"]
    assert git(clone / "lib", "show", "--format=%s", "--name-only").split() == ["inside", "k"]
    assert git(clone / "lib", "rev-parse", "HEAD") in (await handle.diff(cwd=clone))[0].text
    assert [f for f in ("", "lib", "lib/deep") if b"SETUP" in all_objects(clone / f)] == []

    (worktree,) = (await handle.show()).worktrees
    user("runs", "clean", handle.run_id)
    await eventually(lambda: not Path(worktree.directory).exists())
    assert git(project, "branch", "--list", worktree.git_branch) == ""


async def test_a_pasted_key_is_neither_stored_nor_pushed(user, client, repo, remote, tmp_path):  # noqa: F811
    user.write("example", "TOKEN=sample0123456789\n")
    git(repo, "add", "example")
    git(repo, "commit", "-qm", "example")
    git(tmp_path, "clone", "-q", repo, clone := tmp_path / "clone")
    user.write("env.log", 'DB_PASSWORD="hush0123456789"\r\nTOKEN=sample0123456789\nSECRET=hush\n')
    work = (
        "printenv API_KEY > gone; git add gone; git commit -qm a; git rm -q gone; git commit -qm b;"
        "(cat env.log; echo more) > 'edited é'; cp example fine; echo more >> fine;"
        'echo "real work $API_KEY" >> a.txt'
    )
    env = user.env | {"API_KEY": "hush9876543210"}
    handle = await in_worktree(user, client, work, include=["env.log"], env=env)

    (diff,) = await handle.diff(cwd=clone)  # The clone has only what the bundles bring.
    assert b"hush" not in all_objects(clone)
    assert (diff.files, diff.redacted) == (["a.txt", "edited é", "fine"], ["a.txt", "edited é"])
    assert "+real work [redacted by acpq: API_KEY]\n" in diff.text
    assert "hush9876543210" in Path(diff.directory, "a.txt").read_text()
    for error in (user("runs", verb, handle.run_id, code=1).error for verb in ("push", "apply")):
        assert "a.txt has the value of API_KEY" in error
        assert "edited é has the value of DB_PASSWORD in env.log" in error
        assert "hush" not in error
        assert "fine" not in error
    assert git(repo, "status", "--porcelain") == ""
    assert "the patch has a marker there" in user("runs", "diff", handle.run_id).stderr
    assert (await handle.apply(cwd=clone, exclude=diff.redacted)).files == ["fine"]
    assert handle.run_id in (await client.clean(handle.run_id)).spared

    # A worktree that is rebuilt from the bundles has markers, which are no finished work either.
    shutil.rmtree(diff.directory)
    handle = await go_on(client, handle, "echo more >> a.txt; rm 'edited é'", env)
    with pytest.raises(AcpqError, match=r"pushed, for a\.txt has the value of API_KEY, which"):
        await handle.push()
    handle = await go_on(client, handle, "sed -i 's/ .redacted.*//' a.txt", env)
    assert "+real work\n" in git(remote, "diff", "main", (await handle.push()).branch)
    assert b"hush" not in all_objects(remote)


async def go_on(client, handle, command, env):
    later = await client.continue_run(handle.run_id, script({"shell": command}, "done"), env=env)
    assert (await later.result()).ok
    return later


async def test_a_push_is_refused_for_a_key_that_only_the_pusher_knows(user, client, repo, remote):  # noqa: F811
    work = "echo hush0123456789 > gone; git add gone; git commit -qm a; git rm -q gone"
    handle = await in_worktree(user, client, f"{work}; git commit -qm b")

    pushed = user("runs", "push", handle.run_id, code=1, env={"API_KEY": "hush0123456789"})

    assert "gone has the value of API_KEY" in pushed.error
    assert b"hush" not in all_objects(remote)


def test_a_key_is_found_in_a_message_and_deep_in_a_large_file(tmp_path):
    repository, key = Repository.around(make_repository(tmp_path), os.environ), "hush0123456789"
    start = committed_snapshot(repository, repository.head())
    git(tmp_path, "commit", "--allow-empty", "-qm", f"Use {key}")
    (tmp_path / "large").write_bytes(b"\0" * (MIB - 5) + key.encode())
    git(tmp_path, "add", "large")
    now = git(tmp_path, "write-tree"), repository.head(), ()

    redactor = KeyRedactor(repository, start, start, {}, lambda: KnownKeys({key: "API_KEY"}))
    files, head = redactor.redact(repository, start, *now)

    assert head == start.head
    assert git(tmp_path, "show", f"{files}:large").lstrip("\0") == "[redacted by acpq: API_KEY]"
    without_keys = KeyRedactor(repository, start, start, redactor.holders, KnownKeys)
    assert without_keys.redact(repository, start, *now) == (files, head)


async def test_untracked_credentials_are_not_stored(user, client, repo):
    user.write(".env", "API_KEY=hush0123456789\n")
    user.write(".env.example", "API_KEY=sample0123456789\n")
    user.write(".env.test", "DB_PASSWORD=postgres\n")
    user.write("é.pem", "-----BEGIN " + "PRIVATE KEY-----\n")
    with pytest.raises(UsageError, match=r"the untracked \.env, é\.pem in "):
        await in_worktree(user, client, "true")

    user.write(".gitignore", ".env\n")
    git(repo, "add", "é.pem")
    handle = await in_worktree(user, client, "cp é.pem seen")
    assert (await handle.show()).worktrees[0].files == ["seen"]
