"""What a worktree's record says about its set-up command, and what follows for its contents."""

import os

from msgspec import Struct

from acpq.git.repository import Repository
from acpq.git.setup_changes import SetupChange, SetupChanges, without_setup_changes
from acpq.git.setup_submodules import SubmoduleSetup
from acpq.wire.worktrees import Snapshot, Worktree


class SetupState(Struct, frozen=True):
    succeeded: str | None = None  # the command, once it has ended well
    # The run's files when the command began. Set only until the command's end is recorded.
    files_before: str | None = None
    changes: tuple[SetupChange, ...] = ()  # in files that git does not ignore
    submodules: dict[str, SubmoduleSetup] = {}  # by folder


def files_without_setup(
    repository: Repository, setup: SetupState, worktree: Worktree, files: str, baseline: str | None
) -> str:
    """The tree `files`, less what the set-up command left. `worktree` is as last stored."""
    start, last = worktree.origin.start, worktree.latest
    assert start is not None
    if setup.files_before:  # No step works here until the command has ended.
        return setup.files_before
    if not setup.changes:
        return files
    changes = changes_to_undo(repository, setup, start, baseline)
    return without_setup_changes(repository, files, (last or start).files, changes)


def changes_to_undo(
    repository: Repository, setup: SetupState, start: Snapshot, baseline: str | None
) -> SetupChanges:
    # If the run has merged others' version of a file, undoing the command would undo that too.
    merged = repository.differences(start.files, baseline) if baseline and setup.changes else {}
    return {
        path: (change.before, change.after)
        for change in setup.changes
        if (path := os.fsdecode(change.path)) not in merged
    }
