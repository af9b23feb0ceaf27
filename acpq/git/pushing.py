"""Pushing a worktree's stored changes to `origin` as a branch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import anyio.from_thread

from acpq.bus.records.cleaning import read_head
from acpq.bus.records.pushes import last_pushed_branch, mark_pushed, read_pushes, record_push
from acpq.bus.records.worktrees import read_worktrees
from acpq.bus.store import Store
from acpq.config.home import Home
from acpq.errors import AcpqError, GitError, UsageError
from acpq.git.clones import open_clone
from acpq.git.history import walk
from acpq.git.outgoing import CheckoutState, commit_for, without_uncommitted
from acpq.git.remote_branches import RemoteBranch, branch_name
from acpq.git.repository import Repository, object_id
from acpq.git.snapshots import BundleStore, fetch, in_thread
from acpq.git.unfinished import refuse_conflict_markers, refuse_unfinished
from acpq.util import crashpoints
from acpq.util.text import one_line
from acpq.wire.pushes import PushedCommit, PushResult
from acpq.wire.worktrees import RemoteSource, Snapshot, Worktree


async def push_worktree(
    store: Store,
    home: Home,
    run: str,
    worktree: Worktree,
    variables: Mapping[str, str],
    *,
    branch: str | None,
    message: str | None,
    checkout: Path | None = None,
) -> PushResult:
    """`checkout` is the clone to push from, in place of the one that the run came from."""
    if not worktree.has_changes:
        raise AcpqError("there is nothing to push, for the worktree has no changes")
    if message is not None and not message.strip():
        raise UsageError("the commit message is empty; give some text")
    refuse_unfinished(worktree)
    if nested := one_line(", ".join(worktree.state.nested)):
        raise AcpqError(
            f"nothing was pushed, for the work in the nested repository {nested} is only in "
            f"{worktree.directory}; push it from there"
        )
    others = [w for each in {run, worktree.first_run} for w in await read_worktrees(store, each)]
    bundles = BundleStore(store.objects, worktree.first_run)
    push = _WorktreePush(store, worktree, message or await _usual_message(store, run, worktree))

    def work() -> PushResult:
        with _open_repository(home, worktree, bundles, variables, checkout) as repository:
            return push.perform(repository, bundles, others, branch)

    result = await in_thread(work)
    crashpoints.passed("worktree.pushed")
    await mark_pushed(store, worktree, result.branch)
    return result


async def _usual_message(store: Store, run: str, worktree: Worktree) -> str:
    head = await read_head(store, run)
    name = (head and head[0].name) or f"Run {run}"
    return f"{name}: {worktree.item}" if worktree.item else name


@contextmanager
def _open_repository(
    home: Home,
    worktree: Worktree,
    bundles: BundleStore,
    variables: Mapping[str, str],
    checkout: Path | None,
) -> Iterator[Repository]:
    """The current directory is never a default, because its `origin` may be another project's."""
    source = worktree.origin.source
    if checkout:
        yield Repository.around(checkout, variables)
    elif (
        not isinstance(source, RemoteSource)
        and source.host == home.host_id
        and Path(source.root).is_dir()
    ):
        yield Repository.around(source.root, variables)
    elif worktree.origin.travels:
        with open_clone(home, worktree.origin, bundles, variables) as (clone, _):
            yield clone
    else:
        raise UsageError("the run's checkout is not on this host; give a clone of it with --cwd")


class _WorktreePush:
    """Every call here blocks."""

    def __init__(self, store: Store, worktree: Worktree, message: str) -> None:
        assert worktree.origin.start is not None
        assert worktree.latest is not None
        self._store = store
        self._worktree = worktree
        self._start, self._latest = worktree.origin.start, worktree.latest
        self._message = message

    def perform(
        self,
        repository: Repository,
        bundles: BundleStore,
        others: Sequence[Worktree],
        branch: str | None,
    ) -> PushResult:
        worktree, latest = self._worktree, self._latest
        name = self._usual_branch() if branch is None else branch_name(repository, branch)
        fetch(repository, bundles, latest)
        refuse_conflict_markers(repository, worktree.baseline, latest.files, "pushed")
        user = self._first_start(repository, bundles, others)
        work = without_uncommitted(
            repository,
            CheckoutState(user.head, user.files),
            CheckoutState(latest.head, latest.files),
            worktree.state.taken,
        )
        snapshots = walk(repository, [latest.commit], [self._start.commit], "--first-parent")
        remote = RemoteBranch(repository, name)
        commit, is_new = self._advance(remote, work, snapshots)
        return PushResult(
            item=worktree.item or None, url=remote.url, branch=name, commit=commit, is_new=is_new
        )

    def _usual_branch(self) -> str:
        return anyio.from_thread.run(last_pushed_branch, self._store, self._worktree) or (
            self._worktree.git_branch
        )

    def _first_start(
        self, repository: Repository, bundles: BundleStore, others: Sequence[Worktree]
    ) -> Snapshot:
        """The user's checkout as the run found it. A fork's worktree may start from another's."""
        first = self._start
        for other in others:
            start, latest = other.origin.start, other.latest
            if start and latest and start.base == first.base and start.number < first.number:
                fetch(repository, bundles, latest)
                if repository.is_ancestor(self._start.commit, latest.commit):
                    first = start
        return first

    def _advance(
        self, remote: RemoteBranch, work: CheckoutState, snapshots: Sequence[str]
    ) -> tuple[str, bool]:
        """The commit that has the work, and whether the branch had to move."""
        repository, tip = remote.repository, remote.fetch()
        while True:
            earlier = self._pushed_before(repository, tip)
            if earlier and self._latest.commit in earlier.snapshots:
                return earlier.commit, False
            commit = commit_for(
                repository, work, earlier.commit if earlier else None, self._message
            )
            if tip and repository.is_ancestor(commit, tip):
                return commit, False
            if tip and not repository.is_ancestor(tip, commit):
                raise AcpqError(
                    f"nothing was pushed, for {remote.name} in {remote.url} has commits that are "
                    "not the run's; name another branch, or continue the run and have it merge them"
                )
            pushed = PushedCommit(commit, remote.name, tuple(snapshots))
            anyio.from_thread.run(record_push, self._store, self._worktree, pushed)
            crashpoints.passed("worktree.push_recorded")
            try:
                remote.push(commit)
            except GitError:
                # The push of a lost attempt may have arrived meanwhile.
                seen, tip = tip, remote.fetch()
                if tip == seen:
                    raise
            else:
                return commit, True

    def _pushed_before(self, repository: Repository, tip: str | None) -> PushedCommit | None:
        """The last push of this worktree that the branch has."""
        for pushed in reversed(anyio.from_thread.run(read_pushes, self._store, self._worktree)):
            commit = repository.commit_at(object_id(pushed.commit))
            if tip and commit and repository.is_ancestor(commit, tip):
                return pushed
        return None
