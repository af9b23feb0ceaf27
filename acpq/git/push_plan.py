"""Working out which branches a push moves, in a repository and its submodules, before any moves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from acpq.errors import AcpqError, ConflictError
from acpq.git.history import walk
from acpq.git.outgoing import CheckoutState, commit_for, without_uncommitted
from acpq.git.outgoing_secrets import refuse_secrets
from acpq.git.remote_branches import RemoteBranch
from acpq.git.repository import SUBMODULE_MODE, Repository, TreeEntry, object_id
from acpq.git.snapshots import committed_snapshot, fetch
from acpq.git.staging import with_entries
from acpq.git.submodule_checkouts import SubmoduleSources
from acpq.git.submodules import repository_at
from acpq.git.unfinished import refuse_conflict_markers
from acpq.util.text import one_line
from acpq.wire.pushes import PushedCommit
from acpq.wire.worktrees import Snapshot


class StoredWork(NamedTuple):
    """A run's work in one repository."""

    first: Snapshot  # the user's checkout as the run found it
    latest: Snapshot
    baseline: str
    checkout: Repository | None  # the user's, if there is one at hand


class BranchMove(NamedTuple):
    remote: RemoteBranch
    tip: str | None  # where the branch is now
    pushed: PushedCommit


class PushPlan:
    """A submodule's move comes before its parent's, so no pushed commit names a missing one."""

    def __init__(
        self,
        sources: SubmoduleSources,
        earlier: Sequence[PushedCommit],
        message: str,
        spare_branch: str,
        secrets: Mapping[str, str],
    ) -> None:
        self.moves: list[BranchMove] = []
        self._sources = sources
        self._earlier = earlier
        self._message = message
        self._spare_branch = spare_branch  # for a submodule in which the wanted name is taken
        self._secrets = secrets  # each value that must not be pushed, with its name
        self._copies: dict[str, str] = {}

    def add(self, remote: RemoteBranch, stored: StoredWork) -> str:
        """The commit that has the work."""
        tip = remote.fetch()
        before = self._pushed_before(remote.repository, tip)
        if before and stored.latest.commit in before.snapshots:
            return before.commit
        # Whoever names the parent's `main` has not named that of a submodule.
        inner_name = remote.name if self._is_runs_own(remote, tip) else self._spare_branch
        work = self._own_work(replace(remote, name=inner_name), stored)
        return self._move(remote, tip, stored, work)

    def commit_of(self, remote: RemoteBranch, tip: str, stored: StoredWork) -> str:
        """The commit that has the work, even if the branch has others' commits by now."""
        before = self._pushed_before(remote.repository, tip) or next(reversed(self._earlier), None)
        if before and not remote.repository.commit_at(object_id(before.commit)):
            before = None
        if before and stored.latest.commit in before.snapshots:
            return before.commit
        work = self._own_work(remote, stored)
        return commit_for(remote.repository, work, before.commit if before else None, self._message)

    def _own_work(self, remote: RemoteBranch, stored: StoredWork) -> CheckoutState:
        repository = remote.repository
        first, latest = stored.first, stored.latest
        refuse_conflict_markers(repository, stored.baseline, latest.files, "pushed")
        files = with_entries(repository, latest.files, self._add_submodules(remote, stored))
        user, work = CheckoutState(first.head, first.files), CheckoutState(latest.head, files)
        try:
            return without_uncommitted(repository, user, work, latest.state.taken, self._copies)
        except ConflictError as error:
            raise AcpqError(
                "nothing was pushed, for the run's changes build on your uncommitted ones in "
                f"{one_line(', '.join(error.files))}; use `acpq runs apply`, and commit both"
            ) from None

    def _add_submodules(self, parent: RemoteBranch, stored: StoredWork) -> dict[str, TreeEntry]:
        """The commit for each submodule that has work of the run's."""
        links, latest = {}, stored.latest
        for submodule in latest.state.submodules:
            path, snapshot = submodule.path, submodule.snapshot
            if submodule.has_moved and path not in latest.state.nested:
                continue  # It only went to a published commit.
            at_first = stored.first.state.submodule(path)
            if at_first and at_first.snapshot.commit == snapshot.commit:
                continue
            own = repository_at(stored.checkout, path) if stored.checkout else None
            holder = self._sources.find(parent.repository, latest, path, snapshot.base, own)
            fetch(holder, self._sources.bundles, snapshot)
            first = at_first.snapshot if at_first else committed_snapshot(holder, snapshot.base)
            inner = StoredWork(first, snapshot, submodule.baseline, own)
            remote = replace(parent, repository=holder, is_in_submodule=True)
            if commit := self._add_submodule(remote, inner):
                links[path] = TreeEntry(SUBMODULE_MODE, commit)
        return links

    def _add_submodule(self, remote: RemoteBranch, stored: StoredWork) -> str | None:
        repository, start = remote.repository, stored.first.head
        if (work := self._own_work(remote, stored)) == (start, repository.tree_of(start)):
            return None
        if not self._is_runs_own(remote, tip := remote.fetch()):
            remote = replace(remote, name=self._spare_branch)
            tip = remote.fetch()
        return self._move(remote, tip, stored, work)

    def _move(
        self, remote: RemoteBranch, tip: str | None, stored: StoredWork, work: CheckoutState
    ) -> str:
        repository, latest = remote.repository, stored.latest
        before = self._pushed_before(repository, tip)
        commit = commit_for(repository, work, before.commit if before else None, self._message)
        if tip and repository.is_ancestor(commit, tip):
            return commit
        if tip and not repository.is_ancestor(tip, commit):
            raise AcpqError(
                f"nothing was pushed, for {remote.name} in {remote.url} has commits that are "
                "not the run's; name another branch, or continue the run and have it merge them"
            )
        known = [stored.first.commit, stored.first.head, *latest.state.taken]
        refuse_secrets(repository, commit, [*known, tip] if tip else known, self._secrets)
        snapshots = walk(repository, [latest.commit], [stored.first.commit], "--first-parent")
        pushed = PushedCommit(commit, remote.name, tuple(snapshots), creates_branch=tip is None)
        self.moves.append(BranchMove(remote, tip, pushed))
        return commit

    def _is_runs_own(self, remote: RemoteBranch, tip: str | None) -> bool:
        """Whether this push creates the branch, or an earlier push of the worktree did."""
        return tip is None or any(
            each.creates_branch
            and each.branch == remote.name
            and _contains(remote.repository, tip, each.commit)
            for each in self._earlier
        )

    def _pushed_before(self, repository: Repository, tip: str | None) -> PushedCommit | None:
        """The last push of this worktree that the branch has."""
        found = (
            each for each in reversed(self._earlier) if _contains(repository, tip, each.commit)
        )
        return next(found, None)


def _contains(repository: Repository, tip: str | None, commit: str) -> bool:
    if tip is None or not repository.commit_at(object_id(commit)):
        return False
    return repository.is_ancestor(commit, tip)
