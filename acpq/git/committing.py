"""Bringing a worktree's changes onto the checked-out branch as commits: all of them, or none."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from acpq.bus.store import Store
from acpq.bus.worktrees import mark_applied
from acpq.errors import AcpqError, UsageError
from acpq.git.merging import Change, merged_tree
from acpq.git.repository import Repository, locked, object_id, printable
from acpq.git.snapshots import Vault, fetch, in_thread
from acpq.wire.trees import Snapshot, Strategy, Worktree

# Ending any of these can move HEAD back, and drop a commit that was made meanwhile.
_UNDER_WAY = ("rebase-merge", "rebase-apply", "BISECT_LOG")


async def commit_to(
    store: Store,
    worktree: Worktree,
    directory: Path,
    variables: Mapping[str, str],
    strategy: Strategy,
    message: str,
) -> tuple[Path, list[str]]:
    """The checkout that holds the directory, and the files that changed in it."""
    start, latest = worktree.origin.start, worktree.latest
    assert start is not None
    assert latest is not None

    def work() -> tuple[Path, list[str]]:
        repository = Repository.around(directory, variables)
        if worktree.directory == str(repository.root):
            raise UsageError(f"{repository.root} is that very worktree; merge it somewhere else")
        if any((repository.git_dir / name).exists() for name in _UNDER_WAY):
            raise AcpqError(
                f"nothing was merged, for {repository.root} is in a rebase, a bisect or a git am; "
                "end that, and merge again"
            )
        fetch(repository, Vault(store.objects, worktree.first_run), latest)
        with locked(repository.git_dir, os.O_RDONLY):
            return repository.root, _Committer(repository).take(start, latest, strategy, message)

    done = await in_thread(work)
    await mark_applied(store, worktree)
    return done


class _Committer:
    """It builds the commits aside, so that a conflict leaves nothing to undo."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._head = self._tip = repository.head()
        name, email = (
            repository.text("config", "--default", usual, "--get", f"user.{key}")
            for key, usual in (("name", "acpq"), ("email", "acpq@localhost"))
        )
        self._person = os.fsencode(f"{name} <{email}> {int(time.time())} {time.strftime('%z')}")

    def take(
        self, start: Snapshot, latest: Snapshot, strategy: Strategy, message: str
    ) -> list[str]:
        repository, said = self._repository, f"{message}\n".encode()
        if strategy == "rebase":
            self._replay(start, latest)
            self._add(Change(self._tree(latest.head), latest.files), said)
        else:
            has_commits = strategy == "merge" and latest.head != start.head
            self._add(Change(start.files, latest.files), said, latest.head if has_commits else None)
        files = [printable(path) for path in repository.differences(self._head, self._tip)]
        flags = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures")
        moved = repository.run("merge", *flags, self._tip, allowed=(0, 1, 128))
        if moved.returncode:
            raise AcpqError(
                f"nothing was merged, for uncommitted work in {repository.root} is in the way; "
                "commit it, or use `acpq runs apply`"
            )
        return files

    def _replay(self, start: Snapshot, latest: Snapshot) -> None:
        repository = self._repository
        if start.files != self._tree(start.head):
            raise UsageError(
                "the worktree began with uncommitted changes, so its commits cannot be rebased; "
                "use `acpq worktree merge ID --strategy squash`"
            )
        span = f"{object_id(start.head)}..{object_id(latest.head)}"
        before = start.files
        for commit in repository.text("rev-list", "--reverse", "--first-parent", span).split():
            header, _, said = repository.run("cat-file", "commit", commit).stdout.partition(b"\n\n")
            author = header.partition(b"\nauthor ")[2].partition(b"\n")[0]
            self._add(Change(before, before := self._tree(commit)), said, author=author)

    def _add(
        self, change: Change, said: bytes, other: str | None = None, author: bytes | None = None
    ) -> None:
        ours = self._tree(self._tip)
        if (tree := merged_tree(self._repository, ours, change)) == ours:
            return
        parents = "".join(f"parent {object_id(each)}\n" for each in (self._tip, other) if each)
        people = b"author %s\ncommitter %s\n\n" % (author or self._person, self._person)
        content = f"tree {tree}\n{parents}".encode() + people + said
        stored = self._repository.run("hash-object", "-t", "commit", "-w", "--stdin", stdin=content)
        self._tip = stored.stdout.decode().strip()

    def _tree(self, commit: str) -> str:
        return self._repository.text("rev-parse", f"{object_id(commit)}^{{tree}}")
