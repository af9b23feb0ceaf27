"""Pushing a worktree's stored changes to `origin` as a branch."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import anyio.from_thread

from acpq.bus.records.heads import read_head
from acpq.bus.records.pushes import last_pushed_branch, mark_pushed, read_pushes, record_push
from acpq.bus.records.worktrees import read_worktrees
from acpq.bus.store import Store
from acpq.config.home import Home
from acpq.config.secret_values import secret_values
from acpq.errors import AcpqError, GitError, UsageError
from acpq.git.clones import open_clone
from acpq.git.outgoing_secrets import included_secrets
from acpq.git.pulling import merge_branch
from acpq.git.push_plan import BranchMove, PushPlan, StoredWork
from acpq.git.remote_branches import RemoteBranch, branch_name
from acpq.git.repository import Repository
from acpq.git.snapshots import BundleStore, fetch, fetch_lfs, in_thread
from acpq.git.submodule_checkouts import SubmoduleSources
from acpq.git.unfinished import describe_redacted, refuse_left_behind, refuse_unfinished
from acpq.util import crashpoints
from acpq.util.text import one_line
from acpq.wire.pushes import PullResult, PushResult
from acpq.wire.worktrees import RemoteSource, Snapshot, Worktree

_MOST_TRIES = 3


async def push_worktree(
    store: Store,
    home: Home,
    run: str,
    worktree: Worktree,
    variables: Mapping[str, str],
    *,
    branch: str | None,
    message: str | None,
    run_variables: Mapping[str, str],
    include: Sequence[str],
    checkout: Path | None = None,
    is_local: bool = False,
) -> PushResult:
    """`checkout` is the clone to push from, in place of the one that the run came from.

    No secret of `variables`, `run_variables` or the files that `include` names is pushed.
    """
    if not worktree.has_changes:
        raise AcpqError("there is nothing to push, for the worktree has no changes")
    if message is not None and not message.strip():
        raise UsageError("the commit message is empty; give some text")
    if redacted := worktree.state.redacted:  # A fork's item also carries those of its parent.
        raise AcpqError(
            f"nothing was pushed, for {describe_redacted(redacted)}; the work is kept: "
            "continue the run and have that taken out"
        )
    refuse_unfinished(worktree)
    refuse_left_behind(worktree, "pushed")
    if nested := one_line(", ".join(worktree.state.unstored)):
        raise AcpqError(
            f"nothing was pushed, for the work in the nested repository {nested} is only in "
            f"{worktree.directory}; push it from there"
        )
    others = [w for each in {run, worktree.first_run} for w in await read_worktrees(store, each)]
    bundles = BundleStore(store.objects, worktree.first_run)
    wanted = await _usual_branch(store, worktree) if branch is None else branch
    text = message or await _usual_message(store, run, worktree)

    def work() -> PushResult:
        start, latest = worktree.origin.start, worktree.latest
        assert start is not None
        assert latest is not None
        repository, is_users = _find_repository(home, worktree, bundles, variables, checkout)
        if is_local and not is_users:
            raise UsageError("the run's checkout is not on this host, so it can get no branch")
        remote = RemoteBranch(repository, branch_name(repository, wanted), is_local)
        fetch(repository, bundles, latest)
        fetch_lfs(repository, bundles, latest)
        first = _first_start(repository, bundles, start, others)
        stored = StoredWork(first, latest, worktree.baseline, repository if is_users else None)
        secrets = included_secrets(repository, include) if is_users else {}
        secrets |= secret_values([*variables.items(), *run_variables.items()])
        sources = SubmoduleSources(home, bundles)
        for _ in range(_MOST_TRIES):
            earlier = anyio.from_thread.run(read_pushes, store, worktree)
            plan = PushPlan(sources, earlier, text, worktree.git_branch, secrets)
            commit = plan.add(remote, stored)
            if _send(store, worktree, plan.moves):
                return PushResult(
                    item=worktree.item or None,
                    url=remote.url,
                    branch=remote.name,
                    commit=commit,
                    is_new=bool(plan.moves),
                )
        raise GitError(f"{remote.name} in {remote.url} keeps changing; push again later")

    result = await in_thread(work)
    crashpoints.passed("worktree.pushed")
    await mark_pushed(store, worktree, result.branch)
    return result


async def pull_into_worktree(
    store: Store, home: Home, run: str, worktree: Worktree, repository: Repository, branch: str
) -> PullResult:
    """`repository` is the worktree on disk, and `worktree` is how it was stored just now."""
    start, latest = worktree.origin.start, worktree.latest
    assert start is not None
    assert latest is not None
    earlier, message = (
        await read_pushes(store, worktree),
        await _usual_message(store, run, worktree),
    )
    sources = SubmoduleSources(home, BundleStore(store.objects, worktree.first_run))
    plan = PushPlan(sources, earlier, message, worktree.git_branch, secrets={})

    def work() -> PullResult:
        if start.has_uncommitted:
            raise UsageError("a worktree with your uncommitted changes cannot pull; give --base")
        remote = RemoteBranch(repository, branch_name(repository, branch))
        stored = StoredWork(start, latest, worktree.baseline, repository)
        return merge_branch(
            remote,
            lambda tip: plan.commit_of(remote, tip, stored) if worktree.has_changes else None,
            {each.commit for each in earlier},
        )

    result = await in_thread(work)
    crashpoints.passed("worktree.pulled")
    return result


async def _usual_branch(store: Store, worktree: Worktree) -> str:
    """A branch that was there before the run, as its base was, must be named at every push."""
    last, start = await last_pushed_branch(store, worktree), worktree.origin.start
    created = {each.branch for each in await read_pushes(store, worktree) if each.creates_branch}
    if last in created and start and start.branch != f"refs/heads/{last}":
        return last
    return worktree.git_branch


async def _usual_message(store: Store, run: str, worktree: Worktree) -> str:
    head = await read_head(store, run)
    name = (head and head[0].name) or f"Run {run}"
    return f"{name}: {worktree.item}" if worktree.item else name


def _find_repository(
    home: Home,
    worktree: Worktree,
    bundles: BundleStore,
    variables: Mapping[str, str],
    checkout: Path | None,
) -> tuple[Repository, bool]:
    """The repository to push from, and whether that is a checkout of the user's.

    The current directory is never a default, because its `origin` may be another project's.
    """
    source = worktree.origin.source
    if checkout:
        return Repository.around(checkout, variables), True
    if (
        not isinstance(source, RemoteSource)
        and source.host == home.host_id
        and Path(source.root).is_dir()
    ):
        return Repository.around(source.root, variables), True
    if worktree.origin.travels:
        with open_clone(home, worktree.origin, bundles, variables) as (clone, _):
            return clone, False
    raise UsageError("the run's checkout is not on this host; give a clone of it with --cwd")


def _first_start(
    repository: Repository, bundles: BundleStore, own: Snapshot, others: Sequence[Worktree]
) -> Snapshot:
    """The user's checkout as the run found it. A fork's worktree may start from another's."""
    first = own
    for other in others:
        start, latest = other.origin.start, other.latest
        if start and latest and start.base == first.base and start.number < first.number:
            fetch(repository, bundles, latest)
            if repository.is_ancestor(own.commit, latest.commit):
                first = start
    return first


def _send(store: Store, worktree: Worktree, moves: Sequence[BranchMove]) -> bool:
    """False if a branch has moved meanwhile, as when the push of a lost attempt arrives late."""
    for move in moves:
        anyio.from_thread.run(record_push, store, worktree, move.pushed)
        crashpoints.passed("worktree.push_recorded")
        try:
            move.remote.push(move.pushed.commit)
        except GitError:
            if move.remote.fetch() == move.tip:
                raise
            return False
    return True
