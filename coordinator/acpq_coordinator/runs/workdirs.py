"""Which directory each branch works in, what it is called, and which worker has it.

A `Seat` names one of a run's directories. A `Berth` adds its worktree and the worker that has it.
Each branch has a `Footing`: the berths that it owns, and the one that it works in.
The `of_` functions make these for a new branch or node, and the `after_` ones update them.
"""

from msgspec import Struct
from msgspec.structs import replace

from acpq.wire.graph import Fork, Spot
from acpq.wire.jobs import Result, Seat, worker_address
from acpq.wire.runs import Spec
from acpq.wire.worktrees import Origin, Worktree


class Berth(Struct, frozen=True):
    """A seat, and what the steps so far have made of it."""

    seat: Seat
    worktree: Worktree | None = None
    worker: str | None = None
    left_behind: str | None = None  # the worker that had it before


class Footing(Struct, frozen=True):
    """A branch's part in the run's directories."""

    owner: str = ""  # it works in this branch's berth,
    key: str = ""  # under this key
    keeper: str = ""  # the branch that has its nodes' berths: itself, or a subflow's caller
    item: str = ""
    forks: int = 0  # those of its forks so far that led to directories
    is_shared: bool = False  # other branches may work there at the same time
    berths: dict[str, Berth] = {}
    origin: Origin | None = None  # its files after its last step, for a fork to start from
    last: Seat | None = None  # where that step was

    @property
    def worktree(self) -> Worktree | None:
        return self.berths[""].worktree if "" in self.berths else None


def new_worktree(run: str, spec: Spec, item: str, origin: Origin) -> Worktree:
    first = spec.options.owner or spec.first_run or run
    # Git cannot have both acpq/RUN and acpq/RUN/ITEM.
    separator = "" if not item else "-" if spec.options.worktree else "/"
    return Worktree(first, item, f"acpq/{first}{separator}{item}", origin)


def of_root(run: str, spec: Spec, branch: str) -> Footing:
    origin = spec.options.worktree
    berth = Berth(Seat(branch), new_worktree(run, spec, "", origin) if origin else None)
    return Footing(branch, keeper=branch, berths={"": berth})


def of_subflow(parent: Footing, *, has_spot: bool) -> Footing:
    footing = replace(parent, berths={}, origin=None)
    if has_spot and (seat := parent.last) and seat.key:
        return replace(footing, owner=seat.branch, key=seat.key, is_shared=False)
    return footing


def of_fork(run: str, spec: Spec, branch: str, parent: Footing, fork: Fork) -> Footing:
    """Item 2 is `2`, of a later fork `2.2`, `3.2` and so on, and within item 0 it is `0-2`."""
    index = branch.rpartition(".")[2]
    item = f"{parent.forks + 1}.{index}" if parent.forks else index
    item = f"{parent.item}-{item}" if parent.item else item
    if fork.spot:
        berth = Berth(Seat(branch, "", item, fork.spot))
    elif fork.worktree:
        assert parent.origin is not None
        seat = Seat(branch, "", item, parent.last.spot if parent.last else None)
        berth = Berth(seat, new_worktree(run, spec, item, parent.origin))
    else:
        return Footing(parent.owner, parent.key, branch, item, is_shared=True)
    return Footing(branch, "", branch, item, berths={"": berth})


def of_node(branch: str, keeper: Footing, node: str, spot: Spot) -> Berth:
    """A branch has one directory in each spot, named for the first node that went there."""
    if berth := keeper.berths.get(key := f"{spot.pool}|{spot.workspace}|{spot.repo}"):
        return berth
    name = f"{keeper.item}-{node}" if keeper.item else node
    visits = sum(each.seat.item.startswith(f"{name}.") for each in keeper.berths.values())
    if any(each.seat.item == name for each in keeper.berths.values()):
        name = f"{name}.{visits + 2}"
    return Berth(Seat(branch, key, name, spot))


def after_step(footing: Footing, result: Result) -> Footing:
    origin = result.origin or footing.origin
    if worktree := result.worktree:
        origin = replace(worktree.origin, start=worktree.latest)
    return replace(footing, origin=origin, last=result.seat)


def after_use(owner: Footing, seat: Seat, result: Result, pinned_to: str | None) -> Footing:
    """The results of branches that share a berth come in any order."""
    berth, saved = owner.berths.get(seat.key) or Berth(seat), result.worktree
    if saved and not (berth.worktree and saved.is_behind(berth.worktree)):
        berth = replace(berth, worktree=saved)
    if result.detour and result.detour.errand:
        berth = replace(berth, worker=berth.worker or result.worker)
    elif result.outcome == "moved":
        if pinned_to and worker_address(berth.worker or pinned_to) == pinned_to:
            berth = replace(berth, worker=None, left_behind=berth.worker or pinned_to)
    elif result.seat:
        berth = replace(berth, seat=result.seat, worker=result.worker, left_behind=None)
    return replace(owner, berths=owner.berths | {seat.key: berth})


def after_locating(owner: Footing, spot: Spot) -> Footing:
    berth = Berth(replace(owner.berths[""].seat, spot=spot))
    return replace(owner, berths=owner.berths | {"": berth})


def after_gathering(parent: Footing, children: list[Footing], *, is_fork: bool) -> Footing:
    if not is_fork:
        return replace(parent, forks=children[0].forks)
    had_directories = any(child.berths or child.forks for child in children)
    return replace(parent, forks=parent.forks + 1) if had_directories else parent
