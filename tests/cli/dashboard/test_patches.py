"""Patches from real git, as the page gets them."""

import random
import subprocess

from acpq_cli.dashboard.patches import PAGE_LINES, split_patch
from tests.worker.worktrees.repos import git, make_repository

NAMES = ["a b/c b/d.py", 'q"uote\\.js', "café.md", "b/a.rs", " lead and trail ", "x => y.c"]
PIECES = ["diff --git a/x b/x", "@@ -1 +1 @@", "--- a", "++ b", '"""', "/*", "\\ x", "", "é = 1"]


def staged_files(repo):
    git(repo, "add", "-A")
    command = ["git", "diff", "--cached", "--binary", "-M", "-U100000"]
    patch = subprocess.run(command, cwd=repo, capture_output=True, check=True).stdout
    git(repo, "commit", "-m", "Next")
    return {file.summary.path: file for file in split_patch(patch)}


def side(file, name):
    pages = (file.page(start) for start in range(0, file.summary.lines, PAGE_LINES))
    lines = [line for page in pages for line in page if getattr(line, name)]
    assert [getattr(line, name) for line in lines] == list(range(1, len(lines) + 1))
    return ["".join(text for _, text in line.tokens) for line in lines]


def test_both_sides_of_every_file_can_be_read_back(tmp_path):
    repo, chance = make_repository(tmp_path), random.Random(1)
    before = {name: [] for name in NAMES}
    for _ in range(3):
        after = {name: chance.choices(PIECES, k=chance.randrange(1, 400)) for name in NAMES}
        for name, lines in after.items():
            (repo / name).parent.mkdir(parents=True, exist_ok=True)
            (repo / name).write_text("".join(f"{line}\n" for line in lines))
        files = staged_files(repo)
        assert files.keys() == set(NAMES)
        for name, file in files.items():
            assert (side(file, "old"), side(file, "new")) == (before[name], after[name])
            assert file.summary.added - file.summary.removed == len(after[name]) - len(before[name])
        before = after


def test_what_a_browser_would_hide_is_spelled_out(tmp_path):
    repo = make_repository(tmp_path)
    (repo / "ends").write_bytes(b"one\n")
    staged_files(repo)
    (repo / "ends").write_bytes(b"one\r\n")
    (repo / "dos").write_bytes(b"one\r\ntwo")
    (repo / "new\nline.py").write_bytes("x = '\u202e'\n".encode() + b"\xe9\n" + b"y" * 6000)
    (repo / "link").symlink_to("ends")
    (repo / "empty").touch()
    files = staged_files(repo)
    assert side(files["ends"], "new") == ["one\\r"]
    assert (side(files["dos"], "new"), files["dos"].summary.notes) == (["one", "two"], ["CRLF"])
    reversing, latin, long = side(files["new\\nline.py"], "new")
    assert (reversing, latin) == ("x = '\\u202e'", "\\xe9")
    assert "1,000 more bytes" in long
    assert files["link"].summary.notes == ["symbolic link"]
    assert (files["empty"].summary.status, files["empty"].summary.lines) == ("added", 0)
