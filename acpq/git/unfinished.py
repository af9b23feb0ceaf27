"""Work that was left in the middle of a merge, with conflicts or keys, or on a detached HEAD."""

import re
import shutil
from collections.abc import Sequence

from acpq.errors import AcpqError
from acpq.git.patches import matches
from acpq.git.repository import SUBMODULE_MODE, Repository, object_id, printable
from acpq.util.text import one_line
from acpq.wire.worktrees import RedactedFile, Worktree

# What git keeps in its directory while each operation is under way.
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or git am",
    "BISECT_LOG": "bisect",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
}
_OPENING = re.compile(rb"^<{7,} ", re.MULTILINE)
_CLOSING = re.compile(rb"^>{7,} ", re.MULTILINE)


def operation_under_way(repository: Repository) -> str | None:
    found = (name for file, name in _OPERATIONS.items() if (repository.git_dir / file).exists())
    return next(found, None)


def forget_operation(repository: Repository) -> None:
    """For a worktree that is put back to a moment at which nothing was under way."""
    for name in (*_OPERATIONS, "BISECT_START", "MERGE_MSG", "MERGE_MODE"):
        if (path := repository.git_dir / name).is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def refuse_unfinished(worktree: Worktree, exclude: Sequence[str] = ()) -> None:
    state = worktree.state
    problems = [f"an unfinished {state.unfinished}"] if state.unfinished else []
    if state.conflicts:
        problems.append(f"unresolved conflicts in {one_line(', '.join(state.conflicts))}")
    if problems:
        raise AcpqError(
            f"nothing was changed, for the run left {' and '.join(problems)}; "
            f"finish that in {worktree.directory}, and use `git merge {worktree.git_branch}`"
        )
    if redacted := [each for each in worktree.redacted if not matches(each.path, exclude)]:
        raise AcpqError(
            f"nothing was changed, for {describe_redacted(redacted)}; continue the run "
            f"and have that taken out, or copy the files from {worktree.directory}, or leave "
            "them out with `acpq runs apply --exclude`"
        )


def describe_redacted(files: Sequence[RedactedFile]) -> str:
    named = one_line(", ".join(f"{each.path} has {each.keys}" for each in files), 300)
    return f"{named}, which acpq does not store"


def name_commits(commits: Sequence[str]) -> str:
    ids = one_line(", ".join(commit[:12] for commit in commits))
    return f"the commit{'s' if len(commits) > 1 else ''} {ids}"


def describe_left_behind(worktree: Worktree) -> str:
    commits = name_commits(worktree.state.left_behind)
    return f"the run left {commits} behind on a detached HEAD in {worktree.directory}"


def refuse_left_behind(worktree: Worktree, action: str) -> None:
    if worktree.state.left_behind:
        raise AcpqError(
            f"nothing was {action}, for {describe_left_behind(worktree)}; use `acpq runs apply`, "
            "or continue the run and have it merge that work or put it on a branch"
        )


def refuse_conflict_markers(
    repository: Repository, before: str, after: str, action: str = "merged"
) -> None:
    """Git forgets a conflict at `git add`, whether or not the markers are gone."""
    search = ("-r", "-z", "--name-only", "-G^<{7,} ", object_id(before), object_id(after))
    if not (suspects := repository.text("diff-tree", *search).split("\0")[:-1]):
        return
    entries = repository.differing_entries(before, after)
    # A file that only moved has brought no new markers.
    known = {old.object for old, _ in entries.values()}
    marked = []
    for path in suspects:
        old, new = entries[path]
        counts = [
            0 if entry.mode in ("000000", SUBMODULE_MODE) else _conflicts(repository, entry.object)
            for entry in (old, new)
        ]
        if counts[1] > counts[0] and new.object not in known:
            marked.append(printable(path))
    if names := one_line(", ".join(marked)):
        raise AcpqError(
            f"nothing was {action}, for the run left conflict markers in {names}; "
            "use `acpq runs apply`, check those files, and commit"
        )


def _conflicts(repository: Repository, blob: str) -> int:
    content = repository.run("cat-file", "blob", blob).stdout
    return min(len(_OPENING.findall(content)), len(_CLOSING.findall(content)))
