"""What goes into one layer: a git bundle, and beside it the files that are too large for that."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from acpq.errors import GitError
from acpq.git.filters import filters_of, refuse_unfiltered
from acpq.git.lfs import POINTER_BYTES, contents_behind
from acpq.git.repository import SUBMODULE_MODE, Repository
from acpq.util.limits import MIB, TREE_BYTES

LARGE_BYTES = MIB


class ListedObject(NamedTuple):
    id: str
    is_file: bool
    size: int
    stored_size: int
    path: str

    @property
    def is_large(self) -> bool:
        return self.is_file and self.size >= LARGE_BYTES


def list_objects(repository: Repository, revisions: Sequence[str]) -> list[ListedObject]:
    wanted = "".join(f"{revision}\n" for revision in revisions).encode()
    return _described(
        repository, repository.run("rev-list", "--objects", "--stdin", stdin=wanted).stdout
    )


def plain_edits(repository: Repository, before: str, after: str) -> list[ListedObject] | None:
    """The changed files, if `checked_contents` would find nothing. That walks the whole tree."""
    files = {
        path: new.object
        for path, (_, new) in repository.differing_entries(before, after).items()
        if new.mode not in ("000000", SUBMODULE_MODE)
    }
    if any("\n" in path for path in files) or filters_of(repository, files):
        return None
    objects = _described(repository, os.fsencode("".join(f"{o} {p}\n" for p, o in files.items())))
    return objects if sum(each.stored_size for each in objects) < TREE_BYTES else None


def _described(repository: Repository, named: bytes) -> list[ListedObject]:
    form = "--batch-check=%(objectname) %(objecttype) %(objectsize) %(objectsize:disk) %(rest)"
    lines = os.fsdecode(repository.run("cat-file", form, stdin=named).stdout).split("\n")[:-1]
    return [
        ListedObject(name, kind == "blob", int(size), int(stored), path)
        for name, kind, size, stored, path in (
            line.split(" ", 4)
            for line in lines
            if not line.endswith(" missing") or line.count(" ") > 1
        )
    ]


def lfs_contents(repository: Repository, objects: Sequence[ListedObject]) -> list[Path]:
    small = [each for each in objects if each.is_file and each.size < POINTER_BYTES]
    filters = filters_of(repository, {each.path for each in small})
    return contents_behind(repository, (o.id for o in small if filters.get(o.path) == "lfs"))


def checked_contents(
    repository: Repository, below: str, commit: str, taken: Sequence[str], *, with_large: bool
) -> tuple[list[ListedObject], list[Path]]:
    """The layer's objects and LFS files, unless they are too large or would reveal a secret."""
    objects = list_objects(repository, [commit, f"^{below}"])
    filters = filters_of(repository, {each.path for each in objects if each.is_file})
    lfs = []
    if filters:
        others = (f"^{each}" for each in (below, *taken))
        own = {each.id: each.path for each in list_objects(repository, [commit, *others])}
        refuse_unfiltered(repository, {p: filters[p] for p in own.values() if p in filters}, own)
        lfs = lfs_contents(repository, objects)
    if not with_large:
        lfs = [path for path in lfs if path.stat().st_size < LARGE_BYTES]
    size = sum(each.stored_size for each in objects if with_large or not each.is_large)
    if (size := size + sum(path.stat().st_size for path in lfs)) > TREE_BYTES:
        raise GitError(
            f"the changes in {repository.root} take {size:,} bytes, past the limit of "
            f"{TREE_BYTES // MIB} MiB; put the large files in .gitignore"
        )
    return objects, lfs


def write_bundle(
    repository: Repository,
    into: IO[bytes],
    below: str,
    commit: str,
    objects: Sequence[ListedObject],
    *,
    with_large: bool,
) -> None:
    """As from `git bundle create`, which would need a ref in the user's repository."""
    large = [each for each in objects if each.is_large]
    flags = ["--revs", "--thin"]
    if large and not with_large:
        flags.append(f"--filter=blob:limit={LARGE_BYTES}")
    elif large and _hardly_shrink(objects):
        flags.append("--compression=0")
    version = "v2 git bundle" if len(commit) == 40 else "v3 git bundle\n@object-format=sha256"
    into.write(f"# {version}\n-{below}\n{commit} refs/acpq/snapshot\n\n".encode())
    repository.pack(into, f"{commit}\n^{below}\n".encode(), *flags)


def _hardly_shrink(objects: Sequence[ListedObject]) -> bool:
    """Git has compressed these objects once, and a second try would gain as little."""
    return sum(each.stored_size for each in objects) > 0.95 * sum(each.size for each in objects)
