"""A fork's rules: how many of its branches may work at once, and whether it may be joined."""

from collections import Counter

from msgspec.structs import replace

from acpq.rules.budgets import is_budget_failure
from acpq.wire.graph import ForkEdge
from acpq.wire.outcomes import Failure
from acpq.wire.runs import BranchOpened, Done, Forked
from acpq.wire.values import ForkItem
from acpq_coordinator.runs.draft import RunDraft
from acpq_coordinator.runs.state import BranchState, KeptKey, child_id, children

# Branches of one fork that work at once. It bounds a decision's size and a queue's length.
WINDOW = 500


def fork_of(draft: RunDraft, parent: BranchState) -> ForkEdge:
    assert isinstance(parent.at, Forked)
    fork = draft.node(parent.id, parent.at.step).edge
    assert isinstance(fork, ForkEdge)
    return fork


def branches_to_open(draft: RunDraft, parent: BranchState) -> range:
    """Each open branch counts against the fork's limit, unless it waits for a person."""
    at, fork = parent.at, fork_of(draft, parent)
    assert isinstance(at, Forked)
    if at.failure or at.is_won or parent.is_stopping or at.count < fork.min_ok:
        return range(0)
    return range(at.opened, min(at.count, at.opened + _limit(fork) - parent.busy_children))


def after_branch(at: Forked, fork: ForkEdge, child: BranchState) -> Forked:
    """The fork once a branch has ended, which may decide it: as a failure, or as its winner."""
    done = child.at
    assert isinstance(done, Done)
    if done.failure and fork.on_error == "fail" and not at.failure and done.outcome != "cancelled":
        return replace(at, failure=done.failure, outcome=done.outcome)
    is_winner = fork.ends_on_success and done.outcome == child.last.outcome == "ok"
    return replace(at, is_won=True) if is_winner else at


def child_at(parent: BranchState, fork: ForkEdge, index: int) -> BranchOpened:
    at = parent.at
    assert isinstance(at, Forked)
    key = parent.fork_keys[index] if parent.fork_keys and at.items is not None else None
    return BranchOpened(
        child_id(parent.id, at.step.ordinal, index),
        parent.graph,
        parent.id,
        fork.join,
        item=None if at.items is None else ForkItem(at.items, index),
        key=key,
        label=child_label(parent, index, key),
    )


def child_label(parent: BranchState, index: int, key: str | None = None) -> str | None:
    """The `StepRef.label` of a fork's branch, or of a subflow."""
    if key is None and parent.label is None:
        return None
    above = parent.label or "/".join(part.rpartition(".")[2] for part in parent.id.split("/"))
    return f"{above}/{key or index}".removeprefix("/")


def may_work(draft: RunDraft, branch_id: str) -> bool:
    """Whether the limit of each fork above the branch leaves room for a job.

    Only jobs count here. A branch in a lane may be waiting for the very branch that asks for room,
    and counting it would leave both waiting for ever.
    """
    branch = draft.branch(branch_id)
    while branch.parent is not None and not branch.is_working:
        branch = draft.branch(branch.parent)
        is_fork = isinstance(branch.at, Forked)
        if is_fork and branch.working_children >= _limit(fork_of(draft, branch)):
            return False
    return True


def is_limited(draft: RunDraft, branch: BranchState) -> bool:
    """Whether a fork above the branch has a `limit`."""
    while branch.parent is not None:
        branch = draft.branch(branch.parent)
        if isinstance(branch.at, Forked) and fork_of(draft, branch).limit:
            return True
    return False


def reason_not_to_join(draft: RunDraft, parent: BranchState) -> Done | None:
    """How a fork ends if its branches, which have all ended, give the join too little."""
    at, fork = parent.at, fork_of(draft, parent)
    assert isinstance(at, Forked)
    branches = [draft.branch(child) for child in children(parent)]
    failed = [b.at for b in branches if isinstance(b.at, Done) and b.at.outcome != "ok"]
    for ending in failed:
        # The join must not take branches that the budget stopped for failed branches.
        if ending.outcome == "cancelled" and is_budget_failure(ending.failure):
            return ending
    succeeded = len(branches) - len(failed)
    if succeeded >= fork.min_ok or not at.count or parent.is_stopping:
        return None
    own = Failure("min_ok", "", node=at.step.node, branch=parent.id or None, label=parent.label)
    if not branches:
        message = f"min_ok={fork.min_ok} needs more than the {at.count} in the list; lower min_ok="
        return Done("failed", replace(own, message=message))
    is_repeat = not parent.is_fresh and not any(branch.is_fresh for branch in branches)
    if is_repeat and KeptKey(parent.id, at.step.ordinal + 1, False) in draft.run.kept:
        return None  # The run that is being retried joined these same branches.
    count = f"{succeeded} of {at.count} branches succeeded, below min_ok={fork.min_ok}"
    causes = [(e.outcome, e.failure) for e in failed if e.failure and e.outcome != "cancelled"]
    if not causes:
        return Done("failed", replace(own, message=f"{count}; see `acpq runs show`"))
    # The commonest code is kept, so that a loop backs off when its branches are out of quota.
    codes = Counter(failure.code for _, failure in causes)
    outcome, failure = max(causes, key=lambda cause: codes[cause[1].code])
    return Done(outcome, replace(failure, message=f"{failure.message} ({count})"))


def _limit(fork: ForkEdge) -> int:
    return min(fork.limit or WINDOW, WINDOW)
