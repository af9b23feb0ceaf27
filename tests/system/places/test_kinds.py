"""Each kind of place, on the local cluster."""

import os
import socket

import pytest

from acpq.errors import AcpqError, UsageError
from acpq.util.limits import TREE_BYTES
from tests.rig.user import script
from tests.rig.waiting import eventually
from tests.worker.worktrees.repos import files_in, git, make_repository

pytestmark = pytest.mark.anyio


def away(user, **where):
    return user.options() | {"cwd": None} | where


async def shell(user, client, command, **where):
    handle = await client.exec(script({"shell": command}, "done"), **away(user, **where))
    return handle, await handle.result()


async def test_a_pool_gives_each_run_an_empty_directory(user, client, tmp_path):
    for number in range(2):
        command = f"ls -A > {tmp_path}/seen{number}; touch litter"
        assert (await shell(user, client, command, pool="default"))[1].ok
        assert (tmp_path / f"seen{number}").read_text() == ""


async def test_a_repository_is_fetched_for_each_run_and_can_be_pushed_to(user, client, repo):
    first = git(repo, "rev-parse", "HEAD")
    git(repo, "tag", "v1")
    await shell(user, client, "true", repo=str(repo))
    git(repo, "commit", "-qm", "second", "--allow-empty")
    second = git(repo, "rev-parse", "HEAD")
    for ref, commit in {"": second, "#main": second, "#v1": first, f"#{first[:10]}": first}.items():
        _, run = await shell(user, client, "git push -q origin HEAD", repo=f"{repo}{ref}")
        assert run.ok, run.error
        assert git(repo, "rev-parse", f"acpq/{run.run_id}") == commit


async def test_changes_reach_a_machine_with_no_clone_or_one_that_is_behind(
    user, client, repo, tmp_path
):
    git(tmp_path, "clone", "-q", repo, "behind")
    (repo / "b.txt").write_text("newer\n")
    git(repo, "commit", "-qam", "second")
    handle, _ = await shell(user, client, "echo new > c.txt", repo=str(repo))
    (tmp_path / "empty").mkdir()
    (diff,) = await handle.diff(cwd=tmp_path / "empty")
    assert "+new" in diff.text
    assert (await handle.apply(cwd=tmp_path / "behind")).files == ["c.txt"]
    git(tmp_path / "behind", "fsck")
    git(tmp_path / "empty", "init", "-q")
    git(tmp_path / "empty", "commit", "-qm", "unrelated", "--allow-empty")
    with pytest.raises(UsageError, match="no commit in common"):
        await handle.apply(cwd=tmp_path / "empty")


@pytest.mark.parametrize("history_bytes", [1 << 20, 0])
async def test_a_shipped_tree_is_as_it_was_submitted(
    user, client, repo, tmp_path, monkeypatch, history_bytes
):
    monkeypatch.setattr("acpq.git.shipping.HISTORY_BYTES", history_bytes)
    git(repo, "remote", "add", "origin", "https://someone:s3cret@example.invalid/a.git")
    git(repo, "commit", "-qm", "second", "--allow-empty")
    (repo / "b.txt").unlink()
    (repo / "né w.txt").write_bytes(b"\xef\xbb\xbfuntracked\r\n")
    expected = files_in(repo)
    (repo / "ignored.log").write_text("private")
    facts = "git config remote.origin.url; git rev-list --count HEAD"
    command = f"cp -r . {tmp_path}/seen; ({facts}) > {tmp_path}/facts; echo more >> a.txt"
    handle, run = await shell(user, client, command, cwd=repo, ship=True)
    assert run.ok, run.error
    assert files_in(tmp_path / "seen") == expected
    commits = "2" if history_bytes else "1"
    assert (tmp_path / "facts").read_text().split() == ["https://example.invalid/a.git", commits]
    assert (await handle.apply()).files == ["a.txt"]
    stored = [path for path in (user.home / "local").rglob("*") if path.is_file()]
    assert not [path for path in stored if b"s3cret" in path.read_bytes()]


async def test_a_loop_checks_the_files_that_its_run_left(user, client, repo):
    prompt = script({"shell": "touch made"}, "done")
    options = away(user, cwd=repo, ship=True, interval="1s", max=2, until_cmd="test -f made")
    loop = await client.loop(prompt, **options)
    assert (await loop.result()).exit_code == 0
    assert len(user.agent_events("turn_start")) == 1
    assert not (repo / "made").exists()


@pytest.mark.parametrize(
    ("where", "said"),
    [
        ({"repo": "--upload-pack=x"}, "no repository's URL"),
        ({"repo": "ssh://-oX=y/a"}, "no repository's URL"),
        ({"repo": "ext::true"}, "no repository's URL"),
        ({"repo": ""}, "no repository's URL"),
        ({"repo": "/a#--depth=1"}, "cannot have the ref"),
        ({"repo": "/a#x:refs/heads/y"}, "cannot have the ref"),
        ({"repo": "https://s3cret@example.invalid/a"}, "has a credential"),
        ({"repo": "https://example.invalid/a?token=s3cret"}, "has a credential"),
        ({"repo": "ssh://me:s3cret@example.invalid/a"}, "has a credential"),
        ({"repo": "/a", "cwd": "../b"}, "leaves --repo"),
        ({"workspace": "w", "cwd": "/etc"}, "leaves the workspace"),
        ({"workspace": "w", "pool": "p"}, "exclude each other"),
        ({"pool": "a.>"}, "--pool cannot be"),
        ({"pool": "a", "worktree": True}, "add --ship"),
    ],
)
async def test_a_bad_place_is_refused_before_it_is_stored(user, client, where, said):
    with pytest.raises(UsageError, match=said) as refusal:
        await client.exec("hello", **away(user, **where))
    assert "s3cret" not in str(refusal.value)


async def test_a_repository_that_cannot_be_had_fails_its_run_only(user, client, repo, tmp_path):
    for url, said in {f"{tmp_path}/gone": "cannot fetch", f"{repo}#nope": "has no 'nope'"}.items():
        assert said in (await shell(user, client, "true", repo=url))[1].error
    assert not user.agent_events("turn_start")
    assert (await shell(user, client, "true", repo=str(repo)))[1].ok


async def test_a_server_that_never_answers_does_not_hold_up_a_cancel(user, client):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)

        def accepted():
            try:
                return server.accept()[0]
            except BlockingIOError:
                return None

        url = f"git://127.0.0.1:{server.getsockname()[1]}/a"
        handle = await client.exec("hello", **away(user, repo=url))
        with await eventually(accepted):
            await handle.cancel()
            assert (await handle.wait()).status == "cancelled"


async def test_what_cannot_travel_is_refused_by_name(user, client, repo):
    what = "nested repository that is no submodule, inner"
    (repo / "inner").mkdir()
    make_repository(repo / "inner")
    with pytest.raises(UsageError, match=what):
        await client.exec("hello", **away(user, cwd=repo, ship=True))
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "second")
    assert what in (await shell(user, client, "true", repo=str(repo)))[1].error


async def test_a_tree_past_the_limit_is_refused_unread(user, client, repo):
    (repo / "large").touch()
    os.truncate(repo / "large", TREE_BYTES + 1)
    before = git(repo, "count-objects")
    with pytest.raises(AcpqError, match="512 MiB"):
        await client.exec("hello", **away(user, cwd=repo, ship=True))
    assert git(repo, "count-objects") == before
