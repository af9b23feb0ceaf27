"""The bare clones in a home, from which the worktrees of `--repo` and `--ship` are made."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from acpq.config.home import Home
from acpq.config.places import parse_remote
from acpq.errors import GitError
from acpq.git.lfs import restore_lfs
from acpq.git.remotes import run_remote
from acpq.git.repository import Repository, error_text, locked, object_id, run_git
from acpq.git.shipping import refuse_incomplete
from acpq.git.snapshots import BundleStore, committed_snapshot
from acpq.util.ids import derived_id
from acpq.wire.worktrees import (
    CheckoutSource,
    LargeFile,
    RemoteSource,
    ShippedSource,
    Snapshot,
    WorktreeOrigin,
)

_BRANCHES = "+refs/heads/*:refs/remotes/origin/*"
_WANTED = "refs/acpq/wanted"
_COMMIT = re.compile("[0-9a-f]{7,64}")


def clones_directory(home: Home) -> Path:
    return home.directory("clones").resolve()


@contextmanager
def locked_clone(clone: Path) -> Iterator[None]:
    # The lock files are never removed, so a held lock cannot vanish.
    (locks := clone.parent / ".locks").mkdir(exist_ok=True)
    with locked(locks / clone.name[:2]):
        yield


@contextmanager
def open_clone(
    home: Home, origin: WorktreeOrigin, bundles: BundleStore, variables: Mapping[str, str]
) -> Iterator[tuple[Repository, Snapshot]]:
    """A locked clone that has the origin's first commit, and the first snapshot."""
    source, start = origin.source, origin.start
    assert not isinstance(source, CheckoutSource)
    name = derived_id(source.url if isinstance(source, RemoteSource) else source.history.digest)
    path = clones_directory(home) / name
    clone = Repository(path, path, variables)
    with locked_clone(path):
        if is_new := not path.exists():
            _create(clone, source, origin, bundles)
        os.utime(path)
        try:
            if isinstance(source, RemoteSource) and not (
                start and clone.commit_at(object_id(start.base))
            ):
                start = _fetch(clone, source, start)
        except BaseException:
            if is_new:
                shutil.rmtree(path, ignore_errors=True)
            raise
        assert start is not None
        if isinstance(source, ShippedSource) and source.origin:
            set_origin(clone, source.origin)
        if isinstance(source, ShippedSource) and source.hooks:
            clone.run("config", "--", "core.hooksPath", source.hooks)
        if isinstance(source, ShippedSource) and source.lfs:
            files = msgspec.json.decode(bundles.get(source.lfs), type=list[LargeFile])
            restore_lfs(clone, files, bundles.download)
        yield clone, start


def create_bare(path: Path, variables: Mapping[str, str], commit: str | None) -> Repository:
    """An empty repository, with the kind of object ids that `commit` is."""
    kind = "sha256" if commit and len(commit) == 64 else "sha1"
    flags = ("-q", "--bare", "--template=", f"--object-format={kind}")
    if (done := run_git(["init", *flags, str(path)], variables)).returncode:
        raise GitError(f"cannot make a clone in {path}: {error_text(done)}; check the disk")
    new = Repository(path, path, variables)
    new.run("config", "acpq.clone", "true")
    return new


def set_origin(clone: Repository, url: str) -> None:
    clone.run("config", "--", "remote.origin.url", url)
    clone.run("config", "remote.origin.fetch", _BRANCHES)


def _create(
    clone: Repository,
    source: RemoteSource | ShippedSource,
    origin: WorktreeOrigin,
    bundles: BundleStore,
) -> None:
    """Build under another name, so that a crash cannot leave a partial clone under the real one."""
    path = clone.root.with_name(f".{clone.root.name}")
    shutil.rmtree(path, ignore_errors=True)
    try:
        new = create_bare(path, clone.variables, origin.start.base if origin.start else None)
        if isinstance(source, RemoteSource):
            set_origin(new, parse_remote(str(source), "the stored repository").url)
        else:
            assert origin.start is not None
            if source.shallow:
                (path / "shallow").write_text("".join(f"{object_id(c)}\n" for c in source.shallow))
            with new.scratch_file() as pack:
                bundles.download(source.history, pack)
                new.run("index-pack", "--stdin", stdin=pack)
            new.run("update-ref", _WANTED, object_id(origin.start.base))
        path.rename(clone.root)
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _fetch(clone: Repository, remote: RemoteSource, start: Snapshot | None) -> Snapshot:
    wanted = object_id(start.base) if start else remote.ref or "HEAD"
    everything = (_BRANCHES, "+refs/tags/*:refs/tags/*")
    commit = None
    if _COMMIT.fullmatch(wanted):  # Not every server gives a commit that is asked for by its id.
        _fetch_refs(clone, remote, wanted, *everything)
        commit = clone.commit_at(wanted)
    if commit is None:
        _fetch_refs(clone, remote, wanted, *everything, f"+{wanted}:{_WANTED}")
        commit = clone.commit_at(_WANTED)
    if commit is None:
        raise GitError(f"{wanted!r} is no commit in {remote.url}; check what follows the #")
    if start:
        return start
    refuse_incomplete(clone, commit, remote.url)
    return committed_snapshot(clone, commit)


def _fetch_refs(clone: Repository, remote: RemoteSource, wanted: str, *refspecs: str) -> None:
    flags = ("--quiet", "--prune", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
    # --prune would mistake this ref for a remote branch that was deleted.
    clone.run("update-ref", "-d", _WANTED)
    done = run_remote(clone, "fetch", *flags, "--", "origin", *refspecs, url=remote.url)
    if b"couldn't find remote ref" in done.stderr or b"not our ref" in done.stderr:
        raise GitError(f"{remote.url} has no {wanted!r}; give a branch, tag or commit after #")
    if done.returncode:
        raise GitError(
            f"cannot fetch {remote.url}: {error_text(done)}; "
            "check the URL, and this host's access to it and its disk"
        )
