"""Storing a directory's state as a chain of incremental bundles, and getting it back."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import anyio.from_thread
import anyio.to_thread
import msgspec
from msgspec.structs import replace

from acpq.bus.objects import ObjectStore
from acpq.errors import GitError
from acpq.git.repository import Repository, object_id, printable
from acpq.git.staging import staged
from acpq.git.submodules import checked_out, submodules_on_disk
from acpq.util.limits import MIB, TREE_BYTES
from acpq.wire.values import Blob, Value
from acpq.wire.worktrees import BundleLayer, GitState, Snapshot, SubmoduleSnapshot

T = TypeVar("T")

_NO_STATE = GitState()


async def in_thread(work: Callable[[], T]) -> T:
    try:
        return await anyio.to_thread.run_sync(work)
    except OSError as error:
        what = f" {error.filename}" if error.filename else " the worktree"
        raise GitError(f"cannot use{what}: {error.strerror}; check it, and the disk") from error


class BundleStore:
    """Blocking access to the object store, for use within `in_thread`. `owner` owns the blobs."""

    def __init__(self, objects: ObjectStore, owner: str) -> None:
        self._objects = objects
        self._owner = owner

    def get(self, blob: Blob) -> bytes:
        return anyio.from_thread.run(self._objects.get, blob)

    def put(self, content: bytes) -> Blob:
        return anyio.from_thread.run(self._objects.put, self._owner, content)

    def put_paths(self, paths: list[str]) -> Value:
        names = [printable(path) for path in paths]
        return anyio.from_thread.run(self._objects.put_value, self._owner, names)


def committed_snapshot(repository: Repository, commit: str) -> Snapshot:
    return Snapshot(commit, repository.tree_of(commit), commit, commit)


def first_snapshot(repository: Repository, bundles: BundleStore) -> Snapshot:
    """A checkout as it is. Only what is not committed is stored."""
    start = first_without_submodules(repository, bundles)
    submodules = []
    for path in submodules_on_disk(repository, start.files):
        if printable(path) == path and (inner := checked_out(repository, path)):
            first = first_snapshot(inner, bundles)
            if first.layer or first.state.submodules:
                submodules.append(SubmoduleSnapshot(path, first, first.files, first.head))
    return replace(start, state=GitState(submodules=tuple(submodules)))


def first_without_submodules(repository: Repository, bundles: BundleStore) -> Snapshot:
    committed = committed_snapshot(repository, repository.head())
    with staged(repository) as stage:
        start = extend(repository, bundles, committed, stage.files, committed.head)
    branch = repository.branch()
    return replace(start, branch=branch and printable(branch))


def extend(
    repository: Repository,
    bundles: BundleStore,
    last: Snapshot,
    files: str,
    head: str,
    state: GitState = _NO_STATE,
) -> Snapshot:
    """The snapshot that follows `last`, which the repository must have."""
    if (files, head, state) == (last.files, last.head, last.state):
        return last
    parents = dict.fromkeys([last.commit] if head == last.head else [last.commit, head])
    if state.baseline and (state.baseline, state.taken) != (last.state.baseline, last.state.taken):
        parents[repository.commit(state.baseline, *state.taken)] = None  # Puts it in the bundle.
    commit = repository.commit(files, *parents)
    layer = BundleLayer(commit, bundles.put(_bundle(repository, last.commit, commit)), last.layer)
    stored = bundles.put(msgspec.json.encode(layer))
    return Snapshot(commit, files, head, last.base, stored, last.number + 1, state=state)


def fetch(repository: Repository, bundles: BundleStore, snapshot: Snapshot) -> None:
    """Give the repository whichever layers of the snapshot it lacks. No ref changes."""
    if repository.commit_at(object_id(snapshot.commit)):
        return
    if not repository.commit_at(object_id(snapshot.base)):
        raise GitError(
            f"{repository.root} lacks the commit {snapshot.base[:12]} that the run started from; "
            "fetch it, or give a clone that has it with --cwd"
        )
    missing, blob = [], snapshot.layer
    while blob:
        layer = msgspec.json.decode(bundles.get(blob), type=BundleLayer)
        if repository.commit_at(object_id(layer.commit)):
            break
        missing.append(layer.bundle)
        blob = layer.below
    with TemporaryDirectory(prefix="acpq-") as scratch:
        path = Path(scratch, "bundle").absolute()
        for bundle in reversed(missing):
            path.write_bytes(bundles.get(bundle))
            repository.run("bundle", "unbundle", str(path))


def _bundle(repository: Repository, below: str, commit: str) -> bytes:
    """As from `git bundle create`, which would need a ref in the user's repository."""
    wanted = f"{commit}\n^{below}\n".encode()
    listed = repository.run("rev-list", "--objects", "--disk-usage", "--stdin", stdin=wanted)
    if (size := int(listed.stdout)) > TREE_BYTES:
        raise GitError(
            f"the changes in {repository.root} take {size:,} bytes, past the limit of "
            f"{TREE_BYTES // MIB} MiB; put the large files in .gitignore"
        )
    pack = repository.pack(wanted, "--revs", "--thin")
    version = "v2 git bundle" if len(commit) == 40 else "v3 git bundle\n@object-format=sha256"
    return f"# {version}\n-{below}\n{commit} refs/acpq/snapshot\n\n".encode() + pack
