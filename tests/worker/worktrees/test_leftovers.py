"""Clearing up after a ticket's check, in a repository on disk."""

import os
import subprocess

from acpq.git.leftovers import begin_check, end_check
from acpq.git.repository import Repository
from acpq.git.snapshots import committed_snapshot
from tests.worker.worktrees.repos import files_in, git, make_repository


def test_only_what_the_check_created_is_removed_in_submodules_too(tmp_path):
    for name in ("outer", "lib"):
        (tmp_path / name).mkdir()
    outer, lib = make_repository(tmp_path / "outer"), make_repository(tmp_path / "lib")
    git(outer, "-c", "protocol.file.allow=always", "submodule", "add", lib, "lib")
    git(outer, "commit", "-qm", "Add lib")
    for name in ("agents.txt", "lib/agents.txt"):
        (outer / name).write_text("work")
    repository = Repository.around(outer, os.environ)
    before = files_in(outer)

    def check(command, **how):
        begin_check(repository, committed_snapshot(repository, repository.head()))
        subprocess.run(["sh", "-ec", command], cwd=outer, check=True)
        return end_check(repository, **how)

    leaves = f"touch staged lib/x.o; git add staged; ln -s lib link; git clone -q '{lib}' fetched"
    assert not check(leaves)
    assert not check("rm a.txt; chmod +x b.txt; echo more >> lib/b.txt", keeps_edits=False)
    assert files_in(outer) == before
    assert check("touch ignored.log; echo tidied >> lib/b.txt")
    assert not end_check(repository)
    after = files_in(outer)
    assert {name for name in after if after[name] != before.get(name)} == {
        "ignored.log",
        "lib/b.txt",
    }
