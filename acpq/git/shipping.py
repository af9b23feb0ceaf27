"""Packing a checkout for other hosts, and refusing one that would not arrive whole."""

import os
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from acpq.bus.objects import FileContent
from acpq.config.places import without_credentials
from acpq.errors import UsageError
from acpq.git.bundling import lfs_contents, list_objects
from acpq.git.included import hooks_folder
from acpq.git.lfs import store_lfs, uses_lfs
from acpq.git.repository import SUBMODULE_MODE, Repository, printable
from acpq.git.snapshots import BundleStore, first_without_submodules
from acpq.git.submodules import checked_out, submodules_in, submodules_on_disk
from acpq.util.limits import MIB, TREE_BYTES
from acpq.wire.values import Blob
from acpq.wire.worktrees import GitState, ShippedSource, Snapshot, SubmoduleSnapshot

# A longer history is not sent, and the workers get a shallow clone.
HISTORY_BYTES = 64 * MIB


def ship(
    repository: Repository, host: str, bundles: BundleStore, base: Snapshot | None = None
) -> tuple[ShippedSource, Snapshot]:
    """With `base`, that commit is shipped in place of the files as they are."""
    if base is None:
        _check_size(repository)
    head = base.head if base else repository.head()
    refuse_incomplete(repository, head, str(repository.root))
    start = base or first_without_submodules(repository, bundles, "shared")
    refuse_incomplete(repository, start.files, str(repository.root))
    walk, shallow = [start.base], _shallow_commits(repository)
    if _stored_bytes(repository, walk) > HISTORY_BYTES:
        walk, shallow = ["--max-count=1", start.base], (start.base,)
        _refuse_past_limit(repository, _stored_bytes(repository, walk))
    listed = repository.run("rev-list", "--objects", *walk, "--").stdout
    with repository.scratch_file() as pack:
        repository.pack(pack, listed)
        history = bundles.put_once(FileContent.of(pack))
    asked = repository.run("config", "--get", "remote.origin.url", allowed=(0, 1))
    url = without_credentials(os.fsdecode(asked.stdout).strip()) or None
    if url and ":" not in url.partition("/")[0]:
        url = os.path.normpath(repository.root / url)
    if base is None:
        start = replace(start, state=ship_submodules(repository, start.files, host, bundles))
    lfs = _ship_lfs(repository, repository.tree_of(start.base), bundles)
    return ShippedSource(
        host, str(repository.root), history, url, shallow, lfs, hooks_folder(repository)
    ), start


def _ship_lfs(repository: Repository, tree: str, bundles: BundleStore) -> Blob | None:
    """The tree's LFS files that are on this host. Workers get any other from the remote."""
    if not uses_lfs(repository, tree):
        return None
    paths = lfs_contents(repository, list_objects(repository, [tree]))
    _refuse_past_limit(repository, sum(path.stat().st_size for path in paths))
    return bundles.put(msgspec.json.encode(store_lfs(repository, paths, bundles.put_once)))


def ship_submodules(
    repository: Repository, files: str, host: str, bundles: BundleStore
) -> GitState:
    """Those that are checked out. The workers fetch the others from their remotes."""
    shipped = []
    for path in submodules_on_disk(repository, files):
        if printable(path) == path and (inner := checked_out(repository, path)):
            source, first = ship(inner, host, bundles)
            shipped.append(SubmoduleSnapshot(path, first, first.files, first.head, source))
    return GitState(submodules=tuple(shipped))


def refuse_incomplete(repository: Repository, tree: str, name: str) -> None:
    """An agent would find a nested repository empty."""
    advice = "check it out on the workers, and use --workspace"
    declared = submodules_in(repository, tree)
    for entry in repository.text("ls-tree", "-r", "-z", tree).split("\0"):
        mode, _, path = entry.partition("\t")
        if mode.startswith(SUBMODULE_MODE) and path not in declared:
            what = f"a nested repository that is no submodule, {printable(path)}"
            raise UsageError(f"{name} has {what}, which cannot travel; {advice}")


def _check_size(repository: Repository) -> None:
    """Refuse a checkout that is too large, before git reads and stores its files."""
    size = 0
    paths = repository.text("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for path in filter(None, paths.split("\0")):
        with suppress(OSError):
            size += (repository.root / path).lstat().st_size
    _refuse_past_limit(repository, size)


def _refuse_past_limit(repository: Repository, size: int) -> None:
    if size > TREE_BYTES:
        raise UsageError(
            f"{repository.root} has {size:,} bytes to ship, past the limit of "
            f"{TREE_BYTES // MIB} MiB; put the large files in .gitignore, or use --repo"
        )


def _stored_bytes(repository: Repository, walk: list[str]) -> int:
    return int(repository.text("rev-list", "--objects", "--disk-usage", *walk, "--"))


def _shallow_commits(repository: Repository) -> tuple[str, ...]:
    path = repository.root / repository.text("rev-parse", "--git-path", "shallow")
    return tuple(path.read_text().split()) if path.exists() else ()
