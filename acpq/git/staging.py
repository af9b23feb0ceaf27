"""Reading a directory into a git tree, through a copy of its index."""

import os
import re
import shutil
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from acpq.errors import GitError
from acpq.git.remotes import download_lfs
from acpq.git.repository import SUBMODULE_MODE, Repository, TreeEntry, error_text, object_id
from acpq.wire.worktrees import Snapshot

# A line of `git ls-files -v --stage` that is not that of a plain file or link.
_UNUSUAL = re.compile(rb"\0(?!H 1[02])([^\0]+)")
_FILTER_FAILED = re.compile(rb"^error: .*(external filter|subprocess)", re.MULTILINE)
_UNSETTLED = "acpq-unsettled"
_LARGE_INDEX_BYTES = 128 << 10
# The checksums that end the last indexes in which `read_index` found nothing.
_plain_indexes: deque[bytes] = deque(maxlen=256)


class IndexEntry(NamedTuple):
    path: str
    is_submodule: bool
    is_unmerged: bool
    is_skipped: bool  # skip-worktree, which is how a sparse checkout marks what it leaves out
    is_assumed_unchanged: bool


class StagingIndex:
    """Every file that git does not ignore, as it is now.

    What a sparse checkout leaves out counts as unchanged. Edits that are hidden from git with
    assume-unchanged or skip-worktree count only `with_hidden`, since people hide secrets that way.
    """

    def __init__(self, repository: Repository, index: Path, *, with_hidden: bool) -> None:
        self.repository = repository
        self.index = index
        try:
            # The copy keeps the time, by which git knows which entries it may trust.
            shutil.copy2(repository.git_dir / "index", index)
        except FileNotFoundError:
            repository.run("read-tree", repository.commit_at("HEAD") or "--empty", index=index)
        entries = _read_copy(repository, index)
        revealed = entries if with_hidden else []
        self.unmerged = list(dict.fromkeys(entry.path for entry in revealed if entry.is_unmerged))
        self.left_out = reveal_edits(repository, revealed, index)
        if any(entry.is_skipped or entry.is_assumed_unchanged for entry in revealed):
            entries = read_index(repository, index)
        with submodules_set_aside(repository, index, entries):
            flags = ("--all", "--sparse", "--ignore-errors")
            added = repository.run("add", *flags, index=index, allowed=(0, 1))
        if _FILTER_FAILED.search(added.stderr):  # Git has gone on with the file unfiltered.
            raise GitError(f"a filter failed in {repository.root}: {error_text(added)}; mend it")
        self._had_submodules = b"embedded git repository" in added.stderr or any(
            entry.is_submodule for entry in entries
        )
        output = added.stderr.decode(errors="replace").splitlines()
        # What git could not add: unreadable files, and repositories that have no commit.
        self.omissions = [
            line.partition(": ")[2]
            for line in output
            if line.startswith(("error: ", "warning: could not open"))
        ]
        self.files = repository.text("write-tree", index=index)

    def submodules(self, earlier: str) -> list[str]:
        """The nested repositories. The tree `earlier` saves reading the index."""
        changed = self.repository.differing_entries(earlier, self.files).values()
        if not self._had_submodules and all(new.mode != SUBMODULE_MODE for _, new in changed):
            return []
        return [
            entry.path for entry in read_index(self.repository, self.index) if entry.is_submodule
        ]

    def keep(self, trees: Iterable[str]) -> None:
        """Add the ignored files that these trees have, which would otherwise seem deleted."""
        root = self.repository.root.resolve()
        missing = {
            path
            for tree in trees
            if tree != self.files
            for path, status in self.repository.differences(tree, self.files).items()
            if status == "D" and _is_file(root / path)
        }
        if missing:
            update_index(self.repository, "--add", missing, self.index)
            self.files = self.repository.text("write-tree", index=self.index)


@contextmanager
def staged(repository: Repository, *, with_hidden: bool = False) -> Iterator[StagingIndex]:
    with _scratch_index() as index:
        yield StagingIndex(repository, index, with_hidden=with_hidden)


@contextmanager
def submodules_set_aside(
    repository: Repository, index: Path | None = None, entries: list[IndexEntry] | None = None
) -> Iterator[None]:
    """Stage each submodule's commit, and keep `git add` from looking inside it.

    Git would run `git status` there, and with it any filter that an agent has configured.
    """
    paths = {
        entry.path
        for entry in (read_index(repository, index) if entries is None else entries)
        if entry.is_submodule and not (entry.is_skipped or entry.is_assumed_unchanged)
        if os.path.lexists(f"{repository.root}/{entry.path}/.git")
    }
    update_index(repository, "--add", paths, index)
    update_index(repository, "--assume-unchanged", paths, index)
    yield
    update_index(repository, "--no-assume-unchanged", paths, index)


def check_out(repository: Repository, snapshot: Snapshot) -> None:
    """Put the snapshot's files on disk, and its HEAD in the index."""
    download_lfs(repository, snapshot.commit)
    repository.run("read-tree", "--reset", "-u", object_id(snapshot.files))
    if not (uncommitted := repository.differences(snapshot.head, snapshot.files)):
        return
    # A sparse checkout can leave out only what the index has. The rest would be lost.
    outside = [e.path for e in read_index(repository) if e.is_skipped and e.path in uncommitted]
    if outside:
        update_index(repository, "--no-skip-worktree", outside)
        repository.run("checkout-index", "--force", "-z", "--stdin", stdin=null_separated(outside))
    repository.run("read-tree", "--reset", object_id(snapshot.head))


def mark_unsettled(repository: Repository) -> None:
    """For a new checkout: git rereads each file written in the same second as the index."""
    if (repository.git_dir / "index").stat().st_size > _LARGE_INDEX_BYTES:
        (repository.git_dir / _UNSETTLED).touch()


def settle(repository: Repository) -> None:
    """Refresh that index once, as `git status` would, or each later step would reread the files."""
    marker = repository.git_dir / _UNSETTLED
    if marker.exists() and int(time.time()) > int(marker.stat().st_mtime):
        flags = ("-q", "--unmerged", "--ignore-submodules", "--refresh", "--force-write-index")
        repository.run("update-index", *flags, allowed=(0, 1, 128))
        marker.unlink()


def read_index(repository: Repository, index: Path | None = None) -> list[IndexEntry]:
    """The entries that have one of `IndexEntry`'s traits. Parsing the others would be slow."""
    entries = []
    listed = repository.run("ls-files", "-z", "-v", "--stage", index=index).stdout
    for line in map(os.fsdecode, _UNUSUAL.findall(b"\0" + listed)):
        facts, _, path = line.partition("\t")
        tag, mode, _, stage = facts.split()
        entries.append(
            IndexEntry(path, mode == SUBMODULE_MODE, stage != "0", tag in "Ss", tag.islower())
        )
    return entries


def _read_copy(repository: Repository, index: Path) -> list[IndexEntry]:
    """An index seldom changes from one step to the next, and seldom has any such entry."""
    with index.open("rb") as file:
        file.seek(max(index.stat().st_size - 20, 0))
        checksum = file.read()
    if checksum in _plain_indexes:
        return []
    # With `index.skipHash` the checksum is all zeros.
    if not (entries := read_index(repository, index)) and any(checksum):
        _plain_indexes.append(checksum)
    return entries


def reveal_edits(
    repository: Repository, entries: list[IndexEntry], index: Path | None = None
) -> set[str]:
    """Have git look at every file that is on disk. Return the skipped paths that are not."""
    skipped = {entry.path for entry in entries if entry.is_skipped}
    present = {path for path in skipped if os.path.lexists(f"{repository.root}/{path}")}
    assumed = [entry.path for entry in entries if entry.is_assumed_unchanged]
    update_index(repository, "--no-skip-worktree", present, index)
    update_index(repository, "--no-assume-unchanged", assumed, index)
    return skipped - present


def update_index(
    repository: Repository, flag: str, paths: Iterable[str], index: Path | None = None
) -> None:
    if listed := null_separated(paths):
        repository.run("update-index", flag, "-z", "--stdin", stdin=listed, index=index)


def with_entries(repository: Repository, tree: str, entries: Mapping[str, TreeEntry]) -> str:
    """The tree with these paths replaced, added or removed."""
    if not entries:
        return tree
    lines = null_separated(f"{e.mode} {e.object}\t{path}" for path, e in entries.items())
    with _scratch_index() as index:
        repository.run("read-tree", object_id(tree), index=index)
        repository.run("update-index", "-z", "--index-info", stdin=lines, index=index)
        # Another clone lacks the large files that a run only started with.
        return repository.text("write-tree", "--missing-ok", index=index)


def null_separated(lines: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(line) + b"\0" for line in lines)


@contextmanager
def _scratch_index() -> Iterator[Path]:
    with TemporaryDirectory(prefix="acpq-") as scratch:
        yield Path(scratch, "index").absolute()


def _is_file(path: Path) -> bool:
    is_direct = os.path.realpath(path.parent) == str(path.parent)
    return is_direct and (path.is_symlink() or path.is_file())
