"""What the screens find in a repository, and what they leave to the user."""

import socket

import pytest

from acpq.wire.presets import Criterion
from acpq_worker.jobs.attempt import StepError
from acpq_worker.steps.presets.screens import read_start, screen
from acpq_worker.steps.presets.secret_scanner import kind_of_secret
from tests.acpq.presets.cast import commit_all, git

pytestmark = pytest.mark.anyio

KEY = "AKIA" + "Q3EGRT5WZ7XN2MVB"
SCREENS = [Criterion(n, screen=n) for n in ("secrets", "todo", "skipped_tests", "test_tamper")]


async def findings(user, start):
    faults = await screen(SCREENS, start, str(user.cwd), user.env)
    assert KEY not in repr(faults)
    return {fault.what.split("`")[1]: sorted(fault.output.split("\n")) for fault in faults}


async def test_what_the_user_had_is_not_blamed_when_it_is_committed_or_moved(user):
    user.write("old.py", "".join(f"line{n} = 1\n" for n in range(9)) + "# TODO old\n")
    user.write("tests/test_a.py", "def test(): pass\n")
    commit_all(user)
    user.write("staged.py", "# FIXME staged\n")
    git(user, "add", "staged.py")
    user.write("staged.py", "# HACK on disk\n")
    user.write("tests/test_a.py", "@pytest.mark.skip\ndef test(): pass\n")
    user.write("mine é.env", f"KEY={KEY}\n")
    status = git(user, "status", "--porcelain")
    start = await read_start(str(user.cwd), user.env)
    assert await findings(user, start) == {}
    assert git(user, "status", "--porcelain") == status
    git(user, "commit", "-qm", "what was staged")
    git(user, "mv", "old.py", "new.py")
    commit_all(user)
    assert await findings(user, start) == {}


async def test_changes_are_found_on_disk_in_the_index_in_commits_and_in_nested_repositories(user):
    user.write("tests/test_gone.py", "def test(): assert False\n")
    user.write("quiet.py", "")
    user.write("lib/a.py", "# TODO theirs\n")
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "lib"]):
        git(user, "-C", "lib", *arguments)
    commit_all(user)
    start = await read_start(str(user.cwd), user.env)
    user.write("history.py", f"key = '{KEY}'\n")
    commit_all(user)
    leak = git(user, "rev-parse", "HEAD")[:10]
    git(user, "rm", "-q", "history.py", "tests/test_gone.py")
    user.write("committed.js", "a\r\n++ b // TODO\r\nit.only('x', f)\r\n")
    commit_all(user)
    user.write("staged.py", f"{KEY}  # pragma: allowlist secret\n")
    git(user, "add", "staged.py")
    user.write("staged.py", "")
    user.write(".gitattributes", "* -diff\n")
    user.write("né w.txt", f"\n{KEY} XXX")
    git(user, "update-index", "--assume-unchanged", "quiet.py")
    user.write("quiet.py", "# HACK\n")
    user.write("lib/a.py", "# TODO theirs\n# FIXME ours\n")
    assert await findings(user, start) == {
        "secrets": [
            f"history.py:1: AWS Access Key, in commit {leak}",
            "né w.txt:2: AWS Access Key",
            "staged.py:1: AWS Access Key, in the index",
        ],
        "todo": [
            "committed.js:2: TODO",
            "lib/a.py:2: FIXME",
            "né w.txt:2: XXX",
            "quiet.py:1: HACK",
        ],
        "skipped_tests": ["committed.js:3: a test is skipped or singled out"],
        "test_tamper": ["tests/test_gone.py"],
    }


async def test_a_screen_that_cannot_see_everything_fails(user):
    with pytest.raises(StepError, match="git finds no repository"):
        await read_start(str(user.cwd), user.env)
    git(user, "init", "-q")
    user.write("draft.txt", "not committed\n")
    start = await read_start(str(user.cwd), user.env)
    assert await findings(user, start) == {}
    git(user, "prune")
    user.write("draft.txt", "# TODO\n")
    with pytest.raises(StepError, match="cannot be screened"):
        await findings(user, start)
    start = await read_start(str(user.cwd), user.env)
    git(user, "init", "-q", "inner")
    user.write("inner/key", KEY)
    with pytest.raises(StepError, match=r"git cannot read .*inner"):
        await findings(user, start)


def test_the_scanner_tells_keys_from_ordinary_code_without_the_network(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", None)
    mixed = "x7Kq9Zp2Lm4Vb8Nc"
    secrets = [
        "x" * 4995 + f" {KEY} " + "y" * 5000,
        f"ANTHROPIC_API_KEY=sk-ant-api03-{mixed * 4}",
        f"token: ghp_{(mixed * 3)[:36]}",
        f'password = "{mixed}"',
        "-----BEGIN " + "ENCRYPTED PRIVATE KEY-----",
        f"postgres://admin:{mixed}@db.example.org/app",
    ]
    ordinary = [
        'password = "test"',
        "postgres://user:password@localhost/app",
        'api_key = os.environ["OPENAI_API_KEY"]',
        'secret = "${DATABASE_PASSWORD_1}"',
        f'"integrity": "sha512-{(mixed * 6)[:86]}=="',
        "commit = '3aa469f0c3d112a5529164eb4202e5cd637bd373'",
    ]
    assert [line for line in secrets if not kind_of_secret(line)] == []
    assert [line for line in ordinary if kind_of_secret(line)] == []
