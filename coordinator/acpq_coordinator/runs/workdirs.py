"""Which directory each branch works in, what it is called, and which worker has it.

A `WorkdirRef` names one of a run's directories. A `Workdir` adds its worktree and its worker.
Each branch has a `BranchDirs`: the directories that it owns, and the directory that it works in.
The `of_` functions make these for a new branch or node, and the `after_` functions update them.
"""

from msgspec import Struct
from msgspec.structs import replace

from acpq.wire.graph import ForkEdge
from acpq.wire.jobs import JobResult
from acpq.wire.placement import Placement, WorkdirRef
from acpq.wire.queues import worker_address
from acpq.wire.runs import BranchOpened, RunSpec
from acpq.wire.worktrees import Worktree, WorktreeOrigin


class Workdir(Struct, frozen=True):
    """A directory of the run, with its worktree and the worker that holds it."""

    workdir_ref: WorkdirRef
    worktree: Worktree | None = None
    worker: str | None = None
    left_behind: str | None = None  # the worker that had it before
    has_work: bool = False  # a step that this run did itself may have written there


class BranchDirs(Struct, frozen=True):
    """A branch's part in the run's directories."""

    owner: str = ""  # the branch that owns the directory in which this branch works
    key: str = ""  # that directory's key in the owner's `workdirs`
    keeper: str = ""  # owns the directories of placed nodes: this branch, or a subflow's caller
    item: str = ""
    forks: int = 0  # how many of its forks so far have made directories
    is_shared: bool = False  # other branches may work there at the same time
    workdirs: dict[str, Workdir] = {}
    origin: WorktreeOrigin | None = None  # its files after its last step, for a fork to start from
    last: WorkdirRef | None = None  # where that step was
    separator: str = "-"  # between `item` and the name of a directory within

    @property
    def worktree(self) -> Worktree | None:
        return self.workdirs[""].worktree if "" in self.workdirs else None


def new_worktree(run: str, spec: RunSpec, item: str, origin: WorktreeOrigin) -> Worktree:
    first = spec.options.workdir_session or spec.first_run or run
    # Git cannot have both acpq/RUN and acpq/RUN/ITEM.
    separator = "" if not item else "-" if spec.options.worktree else "/"
    return Worktree(first, item, f"acpq/{first}{separator}{item}", origin)


def of_root(run: str, spec: RunSpec, branch: str) -> BranchDirs:
    if earlier := spec.continuation:
        workdir_ref = replace(earlier.workdir_ref or WorkdirRef(branch), branch=branch, key="")
        workdir = Workdir(workdir_ref, earlier.worktree, earlier.worker)
        return BranchDirs(branch, keeper=branch, workdirs={"": workdir})
    origin = spec.options.worktree
    workdir = Workdir(WorkdirRef(branch), new_worktree(run, spec, "", origin) if origin else None)
    return BranchDirs(branch, keeper=branch, workdirs={"": workdir})


def of_subflow(parent: BranchDirs, *, has_placement: bool) -> BranchDirs:
    dirs = replace(parent, workdirs={}, origin=None)
    if has_placement and (workdir_ref := parent.last) and workdir_ref.key:
        return replace(dirs, owner=workdir_ref.branch, key=workdir_ref.key, is_shared=False)
    return dirs


def of_fork(
    run: str, spec: RunSpec, opened: BranchOpened, parent: BranchDirs, fork: ForkEdge
) -> BranchDirs:
    # Keys may contain a dash, but no plus sign.
    branch, separator = opened.branch, "+" if opened.label else "-"
    item = _item_name(spec, opened, parent.forks + 1)
    item = f"{parent.item}{separator}{item}" if parent.item else item
    if fork.placement:
        workdir = Workdir(WorkdirRef(branch, "", item, fork.placement))
    elif fork.worktree:
        assert parent.origin is not None
        workdir_ref = WorkdirRef(branch, "", item, parent.last.placement if parent.last else None)
        workdir = Workdir(workdir_ref, new_worktree(run, spec, item, parent.origin))
    else:
        return BranchDirs(
            parent.owner, parent.key, branch, item, is_shared=True, separator=separator
        )
    return BranchDirs(branch, "", branch, item, workdirs={"": workdir}, separator=separator)


def _item_name(spec: RunSpec, opened: BranchOpened, fork_number: int) -> str:
    """Item 2 is `2`, and in a second fork `2.2`. With a key they are `KEY` and `KEY@2`."""
    if (key := opened.key) is None:
        index = opened.branch.rpartition(".")[2]
        return index if fork_number == 1 else f"{fork_number}.{index}"
    # A node that has a place of its own gives its name to a directory too.
    nodes = (node for graph in spec.program.graphs.values() for node in graph.nodes.values())
    is_taken = any(node.placement and node.name.casefold() == key.casefold() for node in nodes)
    return key if fork_number == 1 and not is_taken else f"{key}@{fork_number}"


def of_node(branch: str, keeper: BranchDirs, node: str, placement: Placement) -> Workdir:
    """A branch has one directory for each placement, named for the first node that went there."""
    if workdir := keeper.workdirs.get(
        key := f"{placement.pool}|{placement.workspace}|{placement.repo}"
    ):
        return workdir
    name = f"{keeper.item}{keeper.separator}{node}" if keeper.item else node
    visits = sum(each.workdir_ref.item.startswith(f"{name}.") for each in keeper.workdirs.values())
    if any(each.workdir_ref.item == name for each in keeper.workdirs.values()):
        name = f"{name}.{visits + 2}"
    return Workdir(WorkdirRef(branch, key, name, placement))


def after_step(dirs: BranchDirs, result: JobResult) -> BranchDirs:
    origin = result.origin or dirs.origin
    if (worktree := result.worktree) and not result.origin:
        origin = replace(worktree.origin, start=worktree.latest)
    return replace(dirs, origin=origin, last=result.workdir_ref)


def after_use(
    owner: BranchDirs,
    workdir_ref: WorkdirRef,
    result: JobResult,
    pinned_to: str | None,
    *,
    is_new_work: bool,
) -> BranchDirs:
    """The results of branches that share a directory come in any order."""
    workdir, saved = owner.workdirs.get(workdir_ref.key) or Workdir(workdir_ref), result.worktree
    if saved and not (workdir.worktree and saved.is_behind(workdir.worktree)):
        workdir = replace(workdir, worktree=saved)
    if result.redirect and result.redirect.placement_query:
        workdir = replace(workdir, worker=workdir.worker or result.worker)
    elif result.outcome == "moved":
        if pinned_to and worker_address(workdir.worker or pinned_to) == pinned_to:
            left_behind = workdir.left_behind or workdir.worker or pinned_to
            workdir = replace(workdir, worker=None, left_behind=left_behind)
    elif result.failure and result.failure.code == "files_lost":
        pass  # The files are still missing for a sibling, or for a step that handles the failure.
    elif result.workdir_ref and (result.outcome != "held" or result.was_cut_short):
        workdir = replace(
            workdir, workdir_ref=result.workdir_ref, worker=result.worker, left_behind=None
        )
        if is_new_work and result.may_have_written:
            workdir = replace(workdir, has_work=True)
    return replace(owner, workdirs=owner.workdirs | {workdir_ref.key: workdir})


def after_locating(owner: BranchDirs, placement: Placement) -> BranchDirs:
    workdir = Workdir(replace(owner.workdirs[""].workdir_ref, placement=placement))
    return replace(owner, workdirs=owner.workdirs | {"": workdir})


def after_gathering(parent: BranchDirs, children: list[BranchDirs], *, is_fork: bool) -> BranchDirs:
    if not is_fork:
        return replace(parent, forks=children[0].forks)
    had_directories = any(child.workdirs or child.forks for child in children)
    return replace(parent, forks=parent.forks + 1) if had_directories else parent
