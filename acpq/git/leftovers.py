"""Taking what a ticket's check leaves out of its worktree. Every call here blocks.

The files as they were before the check are noted on disk, so that a check which times out, or whose
worker dies, is cleared up as well.
"""

import shutil
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from acpq.config.home import write_private
from acpq.errors import GitError
from acpq.git.repository import SUBMODULE_MODE, Repository, object_id
from acpq.git.staging import null_separated, staged
from acpq.git.submodules import checked_out, submodules_on_disk
from acpq.wire.worktrees import Snapshot

_MARKER = "acpq-check"


class FilesBeforeCheck(Struct, frozen=True):
    on_disk: str  # a git tree
    stored: str  # the same, less what the set-up command left
    submodules: dict[str, "FilesBeforeCheck"]


def begin_check(worktree: Repository, latest: Snapshot) -> None:
    """`latest` is how the worktree was stored just now."""
    write_private(worktree.git_dir / _MARKER, msgspec.json.encode(_files_of(worktree, latest)))


def end_check(worktree: Repository, *, keeps_edits: bool = True) -> bool:
    """Remove the files that the check created, if one has begun. True if edits of its are kept."""
    if not (marker := worktree.git_dir / _MARKER).is_file():
        return False
    try:
        before = msgspec.json.decode(marker.read_bytes(), type=FilesBeforeCheck)
        return _clear_up(worktree, before, keeps_edits)
    except msgspec.DecodeError:
        return False
    except OSError as error:
        raise GitError(
            f"cannot remove {error.filename}, which the check left: {error.strerror}; "
            "have git ignore it"
        ) from error
    finally:
        marker.unlink()


def _files_of(repository: Repository, latest: Snapshot | None) -> FilesBeforeCheck:
    stored = latest.files if latest else repository.tree_of(repository.head())
    with staged(repository, with_hidden=True) as stage:
        stage.keep([stored])
    submodules = {}
    for path, inner in _submodules(repository, stage.files):
        saved = latest.state.submodule(path) if latest else None
        submodules[path] = _files_of(inner, saved.snapshot if saved else None)
    return FilesBeforeCheck(stage.files, stored, submodules)


def _clear_up(repository: Repository, before: FilesBeforeCheck, keeps_edits: bool) -> bool:
    with staged(repository, with_hidden=True) as stage:
        stage.keep([before.on_disk])
        created, edited = [], set()
        for path, (old, new) in repository.differing_entries(before.on_disk, stage.files).items():
            if not int(old.mode):
                created.append(path)
            elif SUBMODULE_MODE not in (old.mode, new.mode):
                edited.add(path)
        for path in created:
            _remove(repository, before, path)
        # An edit would make a file that the set-up command created a part of the run's change.
        of_setup = repository.differences(before.stored, before.on_disk)
        if undone := {path for path in edited if not keeps_edits or of_setup.get(path) == "A"}:
            repository.run("read-tree", object_id(before.on_disk), index=stage.index)
            flags = ("--force", "-z", "--stdin")
            repository.run(
                "checkout-index", *flags, stdin=null_separated(undone), index=stage.index
            )
    if any(path.rpartition("/")[2] == ".gitignore" for path in created):
        return _clear_up(repository, before, keeps_edits)  # That file may have hidden others.
    in_submodules = [
        _clear_up(inner, before.submodules[path], keeps_edits)
        for path, inner in _submodules(repository, before.on_disk)
        if path in before.submodules
    ]
    return bool(edited - undone) or any(in_submodules)


def _remove(repository: Repository, before: FilesBeforeCheck, path: str) -> None:
    if (file := repository.root / path).is_symlink() or not file.is_dir():
        file.unlink(missing_ok=True)
    elif not repository.text("ls-tree", object_id(before.on_disk), "--", f":(literal){path}"):
        shutil.rmtree(file)  # A repository that the check has cloned.


def _submodules(repository: Repository, files: str) -> Iterator[tuple[str, Repository]]:
    for path in submodules_on_disk(repository, files):
        if inner := checked_out(repository, path):
            yield path, inner
