"""Finding in a run's history the turn that `runs continue` goes on from. No I/O."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from acpq.errors import NotFoundError, UsageError
from acpq.history.journal import RunHistory, walking_order
from acpq.rules.branch_keys import spellings
from acpq.util.ids import derived_id
from acpq.util.text import one_line
from acpq.wire.graph import ForkEdge
from acpq.wire.jobs import AgentUse, JobResult
from acpq.wire.options import ResolvedOptions
from acpq.wire.runs import AttemptFinished, Continuation, RunSpec
from acpq.wire.sessions import Conversation

# The name under which a continuation's only branch keeps the conversation.
SESSION = "main"


class LastTurn(NamedTuple):
    continuation: Continuation
    options: ResolvedOptions  # the run's, with the agent, setup and sandbox that the turn had
    untranscribed: JobResult | None  # set for a throwaway session's turn, which no transcript has


def last_turn(run: str, history: RunHistory, item: str | None) -> LastTurn:
    """The latest turn in the item's branch, or without an item, the run's own latest turn."""
    if history.spec.session:
        raise UsageError(f"the run {run} is a turn of a saved session; prompt that session")
    earlier = history.spec.continuation
    if earlier and is_one_turn(history.spec):
        _choose(run, {earlier.item: None}, item)
        return _after_continuation(run, history, earlier)
    turns = {_item_of(history, f): f for f in history.finished if f.result.prompt is not None}
    item = _choose(run, turns, item)
    step, result = turns[item].step, turns[item].result
    node, options = history.node(step.branch, step.node), history.spec.options
    use = result.agent_use or AgentUse(node.agent or options.agent)
    conversation = next(iter(result.conversations.values()), None) or use.throwaway
    conversation = conversation or Conversation(derived_id(result.job), options.setup)
    is_inherited = not (result.worktree.item if result.worktree else item)
    continuation = Continuation(
        run,
        number=earlier.number + 1 if earlier and is_inherited else 1,
        item=item,
        branch=step.branch,
        conversations={SESSION: with_cost_counted(history, conversation)},
        cwd=use.cwd,
        worktree=result.worktree,
        workdir_ref=result.workdir_ref,
        worker=result.worker,
    )
    options = replace(options, agent=use.agent, setup=conversation.setup)
    owner = result.workdir_ref.branch if result.workdir_ref else step.branch
    for fork in _forks_above(history, owner):
        options = _with_setup_of(fork, options)
    if node.sandbox and options.sandbox != "strict":
        options = replace(options, sandbox=node.sandbox)
    untranscribed = None if result.conversations else result
    return LastTurn(_at_last_step(history, continuation), options, untranscribed)


def is_one_turn(spec: RunSpec) -> bool:
    return spec.kind == "exec"


def first_run_of(run: str, spec: RunSpec, item: str = "") -> str:
    """The run from which this item's continuations are numbered."""
    inherited = spec.continuation.first_run if spec.continuation and not item else None
    return inherited or spec.first_run or run


def with_cost_counted(history: RunHistory, conversation: Conversation) -> Conversation:
    """With the agent's total after any later attempts, which the run has counted already."""
    for finished in history.finished:
        for later in finished.result.conversations.values():
            if later.agent_session and later.agent_session == conversation.agent_session:
                conversation = replace(conversation, reported_cost=later.reported_cost)
    return conversation


def _forks_above(history: RunHistory, branch: str) -> list[ForkEdge]:
    """The forks that led to the branch, outermost first."""
    if (parent := history.branches[branch].parent) is None:
        return []
    forks, ordinal = _forks_above(history, parent), walking_order(branch, 0)[-3]
    if not history.branches[branch].join:  # A subflow.
        return forks
    # The fork after a subflow has an ordinal of its own, which no step has.
    steps = (f.step for f in reversed(history.finished) if f.final and f.step.branch == parent)
    edge = history.node(parent, next(s.node for s in steps if s.ordinal <= ordinal)).edge
    assert isinstance(edge, ForkEdge)
    return [*forks, edge]


def _with_setup_of(fork: ForkEdge, options: ResolvedOptions) -> ResolvedOptions:
    """A worktree that has to be rebuilt must be set up as its fork had it."""
    setup, include = fork.worktrees.setup, fork.worktrees.include
    options = options if setup is None else replace(options, setup_command=setup)
    return options if include is None else replace(options, include=include)


def _after_continuation(run: str, history: RunHistory, earlier: Continuation) -> LastTurn:
    """A continuation that failed before its turn hands on the conversation that it was given."""
    conversations = earlier.conversations
    for finished in history.finished:
        conversations = conversations | finished.result.conversations
    continuation = replace(earlier, run=run, number=earlier.number + 1, conversations=conversations)
    return LastTurn(_at_last_step(history, continuation), history.spec.options, None)


def _at_last_step(history: RunHistory, continuation: Continuation) -> Continuation:
    """Steps after the turn may have changed the worktree, or taken it to another worker."""
    for result in (finished.result for finished in history.finished):
        known, saved = continuation.worktree, result.worktree
        if known and saved and saved.item == known.item and not saved.is_behind(known):
            continuation = replace(continuation, worktree=saved, worker=result.worker)
        elif not known and history.spec.continuation and result.prompt is not None:
            continuation = replace(continuation, worker=result.worker)
    return continuation


def _item_of(history: RunHistory, finished: AttemptFinished) -> str:
    """The name of the step's directory, or in the run's own directory, the name of its branch."""
    directory = finished.result.worktree or finished.result.workdir_ref
    if directory and directory.item:
        return directory.item
    name, branch = "", ""
    for part in filter(None, finished.step.branch.split("/")):
        opened = history.branches[branch := f"{branch}/{part}".removeprefix("/")]
        if opened.join:  # A subflow is no item.
            separator = "" if not name else "+" if opened.label else "-"
            name += separator + (opened.key or part.rpartition(".")[2])
    return name


def _choose(run: str, items: Mapping[str, object], given: str | None) -> str:
    if not items:
        raise UsageError(f"no agent took a turn in the run {run}; retry it, or start another")
    choices = one_line(", ".join(filter(None, items)))
    if given is None:
        if "" not in items and len(items) > 1:
            raise UsageError(f"the items {choices} each have a conversation; choose with --item")
        return "" if "" in items else next(iter(items))
    for name in spellings(given):
        if name in items:
            return name
    advice = f"choose from {choices}" if choices else "leave out --item"
    raise NotFoundError(f"the run has no conversation for the item {given!r}; {advice}")
