"""Bringing a worktree's changes onto a branch as commits: all of them, or none."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from acpq.bus.records.worktrees import mark_applied
from acpq.bus.store import Store
from acpq.config.environment import without_caller
from acpq.errors import AcpqError, ConflictError, GitError, UsageError
from acpq.git.branches import checkout_with
from acpq.git.identity import check_identity, signing_flag
from acpq.git.merging import TreeChange, merged_tree
from acpq.git.outgoing import CheckoutState, without_uncommitted
from acpq.git.repository import Repository, error_text, locked, object_id, printable
from acpq.git.snapshots import BundleStore, fetch, in_thread
from acpq.git.unfinished import (
    operation_under_way,
    refuse_conflict_markers,
    refuse_left_behind,
    refuse_unfinished,
)
from acpq.util.text import one_line
from acpq.wire.worktrees import MergeStrategy, Snapshot, Worktree

_AUTHOR_VARIABLES = ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE")


async def commit_to(
    store: Store,
    worktree: Worktree,
    directory: Path,
    variables: Mapping[str, str],
    strategy: MergeStrategy,
    message: str,
    *,
    on_first_branch: bool = False,
) -> tuple[Path, list[str]]:
    """The checkout that holds the directory, and the files that changed on the branch.

    That is the branch which is checked out, or with `on_first_branch` the run's starting branch.
    """
    start, latest = worktree.origin.start, worktree.latest
    assert start is not None
    assert latest is not None
    refuse_unfinished(worktree)
    refuse_left_behind(worktree, "merged")
    if nested := one_line(", ".join(worktree.state.nested)):
        raise AcpqError(
            f"nothing was merged, for the work in the nested repository {nested} is not "
            f"pushed; use `acpq runs apply`, or take it from {worktree.directory}"
        )

    def work() -> tuple[Path, list[str]]:
        repository = Repository.around(directory, variables)
        fetch(repository, BundleStore(store.objects, worktree.first_run), latest)
        refuse_conflict_markers(repository, worktree.baseline, latest.files)
        checkout = _starting_checkout(repository, start) if on_first_branch else repository
        if checkout and worktree.directory == str(checkout.root):
            raise UsageError(f"{checkout.root} is that very worktree; merge it somewhere else")
        with locked((checkout or repository).git_dir, os.O_RDONLY):
            # Aborting the operation can move HEAD back, and drop a commit that was made meanwhile.
            if checkout and (operation := operation_under_way(checkout)):
                raise AcpqError(
                    f"nothing was merged, for {checkout.root} is in a {operation}; "
                    "end that, and merge again"
                )
            old = checkout.head() if checkout else repository.commit_at(str(start.branch))
            assert old is not None
            new = _Committer(checkout or repository, old).build(worktree, strategy, message)
            if checkout:
                _fast_forward(checkout, new)
            else:
                repository.run("update-ref", "-m", "acpq: merge", str(start.branch), new, old)
        return repository.root, [printable(path) for path in repository.differences(old, new)]

    done = await in_thread(work)
    await mark_applied(store, worktree)
    return done


def _starting_checkout(repository: Repository, start: Snapshot) -> Repository | None:
    """Where the run's starting branch is checked out now, if anywhere."""
    advice = "check out the branch that you want, and use `acpq worktree merge`"
    if start.branch is None:
        if repository.branch() or not repository.is_ancestor(start.head, repository.head()):
            raise AcpqError(
                "nothing was merged, for the run has no branch that it started from, "
                f"and {repository.root} has left its commit; {advice}"
            )
        return repository
    if repository.commit_at(start.branch) is None:
        name = start.branch.removeprefix("refs/heads/")
        raise AcpqError(
            f"nothing was merged, for the branch {name} that the run started from is gone; {advice}"
        )
    return checkout_with(repository, start.branch)


def _fast_forward(checkout: Repository, commit: str) -> None:
    flags = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures")
    done = checkout.run("merge", *flags, commit, allowed=(0, 1, 128))
    if b"would be overwritten" in done.stderr:
        raise AcpqError(
            f"nothing was merged, for uncommitted work in {checkout.root} is in the way; "
            "commit it, or use `acpq runs apply`"
        )
    if done.returncode:
        raise GitError(f"nothing was merged in {checkout.root}: {error_text(done)}; merge again")


class _Committer:
    """Builds the commits without moving a branch, so a conflict leaves nothing to undo."""

    def __init__(self, repository: Repository, head: str) -> None:
        self._repository = repository
        self._head = self._tip = head
        self._signing = signing_flag(repository)
        self._encoding = repository.text("config", "--default=UTF-8", "i18n.commitEncoding")

    def build(self, worktree: Worktree, strategy: MergeStrategy, message: str) -> str:
        """The commit to which the branch is to move."""
        repository, taken = self._repository, worktree.state.taken
        start, latest = worktree.origin.start, worktree.latest
        assert start is not None
        assert latest is not None
        check_identity(repository)
        is_merge = strategy == "merge" and latest.head != start.head
        base = start.files if is_merge and not taken else worktree.baseline
        if is_merge and not all(repository.is_ancestor(each, self._head) for each in taken):
            base = self._shared_files(start, latest) or base
        ours = repository.tree_of(self._head)
        files = merged_tree(repository, ours, TreeChange(base, latest.files))
        if files == ours:
            return self._head
        if strategy == "rebase":
            self._replay(start, latest, worktree.baseline)
        other = self._own_commits(start, latest) if is_merge else None
        self._add(files, f"{message}\n".encode(), other)
        return self._tip

    def _own_commits(self, start: Snapshot, latest: Snapshot) -> str | None:
        """The agent's last commit, with none of the user's uncommitted files in its history."""
        repository, ours = self._repository, self._repository.tree_of(self._head)
        uncommitted = TreeChange(repository.tree_of(start.head), start.files)
        with suppress(ConflictError):
            if merged_tree(repository, ours, uncommitted) == ours:
                return latest.head  # The user has committed those files since.
        user = CheckoutState(start.head, start.files)
        work = CheckoutState(latest.head, repository.tree_of(latest.head))
        try:
            head = without_uncommitted(repository, user, work, latest.state.taken, {}).head
        except ConflictError as error:
            raise AcpqError(
                "nothing was merged, for the run's commits build on your uncommitted changes in "
                f"{one_line(', '.join(error.files))}; use `--strategy squash`, or `acpq runs apply`"
            ) from None
        return None if head == start.head else head

    def _shared_files(self, start: Snapshot, latest: Snapshot) -> str | None:
        """A merge commit claims all of the run's history, so it must bring all of its content."""
        repository = self._repository
        found = repository.run("merge-base", self._head, object_id(latest.head), allowed=(0, 1))
        if not (shared := found.stdout.decode().strip()):
            return None
        uncommitted = TreeChange(repository.tree_of(start.head), start.files)
        return merged_tree(repository, repository.tree_of(shared), uncommitted)

    def _replay(self, start: Snapshot, latest: Snapshot, baseline: str) -> None:
        repository, taken = self._repository, latest.state.taken
        if start.files != repository.tree_of(start.head):
            raise UsageError(
                "the worktree began with uncommitted changes, so its commits cannot be rebased; "
                "use `acpq worktree merge ID --strategy squash`"
            )
        # An agent's rebase copies the start's commits, which --cherry-pick leaves out.
        flags = ("--reverse", "--topo-order", "--no-merges", "--cherry-pick", "--right-only")
        span = f"{object_id(start.head)}...{object_id(latest.head)}"
        others = (f"^{object_id(commit)}" for commit in taken)
        copied = repository.differences(start.files, baseline).keys()
        copied_only = copied - repository.differences(baseline, latest.files).keys()
        for number, commit in enumerate(repository.text("rev-list", *flags, span, *others).split()):
            # The first commit may be the start's own, amended.
            parent = repository.commit_at(f"{commit}^") if number or taken else None
            change = TreeChange(
                repository.tree_of(parent or start.head), repository.tree_of(commit)
            )
            if repository.differences(*change).keys() <= copied_only:
                continue  # A cherry-pick or a squash of others' work.
            fields = ("--format=%an%x00%ae%x00@%ad%x00%B", "--date=raw", "--no-commit-header")
            shown = repository.run(
                "rev-list", "-1", *fields, f"--encoding={self._encoding}", commit
            )
            *author, message = shown.stdout.removesuffix(b"\n").split(b"\0", 3)
            files = merged_tree(repository, repository.tree_of(self._tip), change)
            variables = dict(zip(_AUTHOR_VARIABLES, map(os.fsdecode, author), strict=True))
            self._add(files, message, author=variables)

    def _add(
        self,
        files: str,
        message: bytes,
        other: str | None = None,
        author: Mapping[str, str] | None = None,
    ) -> None:
        if files == self._repository.tree_of(self._tip):
            return
        variables = {**without_caller(self._repository.variables), **(author or {})}
        as_user = replace(self._repository, variables=variables, is_as_user=True)
        parents = [word for each in (self._tip, other) if each for word in ("-p", object_id(each))]
        made = as_user.run("commit-tree", self._signing, *parents, files, stdin=message)
        self._tip = made.stdout.decode().strip()
