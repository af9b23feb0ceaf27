"""Storing a directory's state as a chain of incremental bundles, and getting it back."""

from collections.abc import Callable, Iterator
from hashlib import sha256
from itertools import takewhile
from pathlib import Path
from typing import IO, Literal, TypeVar

import anyio.from_thread
import anyio.to_thread
import msgspec
from msgspec.structs import replace

from acpq.bus.objects import FileContent, ObjectStore, check_digest, chunk_keys
from acpq.bus.shared_objects import put_shared
from acpq.errors import GitError
from acpq.git.bundling import LARGE_BYTES, ListedObject, checked_contents, plain_edits, write_bundle
from acpq.git.lfs import restore_lfs, store_lfs, uses_lfs
from acpq.git.outgoing_secrets import refuse_untracked_credentials
from acpq.git.repository import Repository, object_id, printable
from acpq.git.staging import staged
from acpq.git.submodules import checked_out, submodules_on_disk
from acpq.wire.values import Blob, Value
from acpq.wire.worktrees import BundleLayer, GitState, LargeFile, Snapshot, SubmoduleSnapshot

T = TypeVar("T")
# Where a layer's large files go. Those that a run starts with are mostly the same for the next run:
# they are stored once if they must travel, and otherwise left in the user's repository.
LargeFiles = Literal["bundled", "shared", "left"]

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

    def download(self, blob: Blob, into: IO[bytes]) -> None:
        """If this raises, what the file has so far is not to be used."""
        digest = sha256()
        for key in chunk_keys(blob):
            chunk = anyio.from_thread.run(self._objects.get_chunk, blob, key)
            digest.update(chunk)
            into.write(chunk)
        check_digest(blob, digest.hexdigest())

    def put(self, content: bytes | FileContent) -> Blob:
        return anyio.from_thread.run(self._objects.put, self._owner, content)

    def put_once(self, content: FileContent) -> Blob:
        """For content that other runs are likely to store too."""
        if content.size < LARGE_BYTES:
            return self.put(content)
        return anyio.from_thread.run(put_shared, self._objects, self._owner, content)

    def put_paths(self, paths: list[str]) -> Value:
        names = [printable(path) for path in paths]
        return anyio.from_thread.run(self._objects.put_value, self._owner, names)


def committed_snapshot(repository: Repository, commit: str) -> Snapshot:
    return Snapshot(commit, repository.tree_of(commit), commit, commit)


def first_snapshot(repository: Repository, bundles: BundleStore) -> Snapshot:
    """A checkout as it is. Only what is not committed is stored."""
    start = first_without_submodules(repository, bundles, "left")
    submodules = []
    for path in submodules_on_disk(repository, start.files):
        if printable(path) == path and (inner := checked_out(repository, path)):
            first = first_snapshot(inner, bundles)
            if first.has_uncommitted:
                submodules.append(SubmoduleSnapshot(path, first, first.files, first.head))
    return replace(start, state=GitState(submodules=tuple(submodules)))


def first_without_submodules(
    repository: Repository, bundles: BundleStore, large: LargeFiles
) -> Snapshot:
    committed = committed_snapshot(repository, repository.head())
    with staged(repository) as stage:
        refuse_untracked_credentials(repository, committed.files, stage.files)
        start = extend(repository, bundles, committed, stage.files, committed.head, large=large)
    branch = repository.branch()
    return replace(start, branch=branch and printable(branch))


def extend(
    repository: Repository,
    bundles: BundleStore,
    last: Snapshot,
    files: str,
    head: str,
    state: GitState = _NO_STATE,
    *,
    large: LargeFiles = "bundled",
) -> Snapshot:
    """The snapshot that follows `last`, which the repository must have."""
    if (files, head, state) == (last.files, last.head, last.state):
        return last
    parents = dict.fromkeys([last.commit] if head == last.head else [last.commit, head])
    if state.baseline and (state.baseline, state.taken) != (last.state.baseline, last.state.taken):
        parents[repository.commit(state.baseline, *state.taken)] = None  # Puts it in the bundle.
    commit = repository.commit(files, *parents)
    has_no_commits = len(parents) == 1 and large == "bundled"
    if has_no_commits and (edits := plain_edits(repository, last.files, files)) is not None:
        objects, lfs = edits, list[Path]()
    else:
        objects, lfs = checked_contents(
            repository, last.commit, commit, state.taken, with_large=large != "left"
        )
    large_ids = [each.id for each in objects if each.is_large]
    shared = [
        *_needed_now(repository, last, files, objects),
        *(large_ids if large == "shared" else ()),
    ]
    beside = store_lfs(repository, lfs, bundles.put_once)
    beside += [_store_large(repository, bundles, each) for each in shared]
    with repository.scratch_file() as file:
        write_bundle(repository, file, last.commit, commit, objects, with_large=large == "bundled")
        layer = BundleLayer(commit, bundles.put(FileContent.of(file)), last.layer, tuple(beside))
    stored = bundles.put(msgspec.json.encode(layer))
    return Snapshot(
        commit,
        files,
        head,
        last.base,
        stored,
        last.number + 1,
        state=state,
        partly_stored=commit if large == "left" and large_ids else last.partly_stored,
    )


def fetch(repository: Repository, bundles: BundleStore, snapshot: Snapshot) -> None:
    """Give the repository whichever layers of the snapshot it lacks. No ref changes."""
    if repository.commit_at(object_id(snapshot.commit)):
        return
    if not repository.commit_at(object_id(snapshot.base)):
        raise GitError(
            f"{repository.root} lacks the commit {snapshot.base[:12]} that the run started from; "
            "fetch it, or give a clone that has it with --cwd"
        )
    missing = list(
        takewhile(
            lambda layer: not repository.commit_at(object_id(layer.commit)),
            _layers(bundles, snapshot),
        )
    )
    for layer in reversed(missing):
        restore_lfs(repository, layer.large_files, bundles.download)
        for large in layer.large_files:
            if not large.is_lfs:
                _restore_large(repository, bundles, large)
        with repository.scratch_file() as file:
            bundles.download(layer.bundle, file)
            repository.run("bundle", "unbundle", "/dev/stdin", stdin=file)
    # `git gc` has dropped the large files too, and a checkout still has those that did not change.
    if snapshot.partly_stored and repository.root != repository.git_dir:
        for name in repository.differences(snapshot.base, snapshot.partly_stored):
            if (repository.root / name).is_file():
                repository.run("hash-object", "-w", "--", name)


def fetch_lfs(repository: Repository, bundles: BundleStore, snapshot: Snapshot) -> None:
    """For a repository that got the trees from elsewhere, or in which `git lfs prune` has run."""
    if uses_lfs(repository, snapshot.files):
        for layer in _layers(bundles, snapshot):
            restore_lfs(repository, layer.large_files, bundles.download)


def _store_large(repository: Repository, bundles: BundleStore, name: str) -> LargeFile:
    with repository.scratch_file() as file:
        repository.run("cat-file", "blob", name, stdout=file)
        return LargeFile(name, bundles.put_once(FileContent.of(file)))


def _restore_large(repository: Repository, bundles: BundleStore, large: LargeFile) -> None:
    # A clone needs the file only to check it out. Git compresses it if it is ever pushed.
    settings = [] if repository.is_users() else ["core.looseCompression=0"]
    with repository.scratch_file() as file:
        bundles.download(large.content, file)
        repository.run("hash-object", "-w", "--stdin", stdin=file, settings=settings)


def _layers(bundles: BundleStore, snapshot: Snapshot) -> Iterator[BundleLayer]:
    """Newest first."""
    blob = snapshot.layer
    while blob:
        yield (layer := msgspec.json.decode(bundles.get(blob), type=BundleLayer))
        blob = layer.below


def _needed_now(
    repository: Repository, last: Snapshot, files: str, objects: list[ListedObject]
) -> list[str]:
    """The large files that were left out, and without which this step's change cannot be read."""
    if last.partly_stored is None:
        return []
    changed = repository.differing_entries(last.files, files)
    paths = {*changed, *(each.path for each in objects)}
    copies = {new.object for _, new in changed.values()}
    asked = "".join(
        f"{entry.object}\n"
        for path, (_, entry) in repository.differing_entries(last.base, last.partly_stored).items()
        if path in paths or entry.object in copies
    )
    lines = repository.run("cat-file", "--batch-check", stdin=asked.encode()).stdout.decode()
    found = (line.split() for line in lines.splitlines() if " blob " in line)
    return [name for name, _, size in found if int(size) >= LARGE_BYTES]
