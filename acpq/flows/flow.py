"""`Flow`: the graph that an author builds."""

import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Never, Protocol, TypeVar, Unpack, get_args, overload

from msgspec.structs import replace

from acpq.errors import FlowError, suggest
from acpq.flows.context import Context
from acpq.flows.nodes import AgentOptions, Decision, FlowNode, NodeOptions, PresetResult
from acpq.flows.paths import case_name, check_path
from acpq.flows.placement import NAMES, PlacementOptions, placement_of
from acpq.flows.policies import positive
from acpq.flows.worktree_options import WORKTREE_NAMES, ForkOptions, fork_worktrees
from acpq.wire.graph import Edge, ForkEdge, NextEdge, OnError, PermissionMode, SwitchEdge
from acpq.wire.kinds import NodeKind

if TYPE_CHECKING:
    from acpq.flows.shell import Argv, Command, ShellResult

T = TypeVar("T")
Function = Callable[[Context], T | Awaitable[T]]
PromptFunction = Function[str | list[dict[str, Any]]]
Target = FlowNode[Any] | str

_FORK_OPTIONS = ("to", "join", "limit", "on_error", "min_ok", "worktree", *WORKTREE_NAMES, *NAMES)


class Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[[Context], Awaitable[T]], /) -> FlowNode[T]: ...
    @overload
    def __call__(self, function: Callable[[Context], T], /) -> FlowNode[T]: ...


class Flow:
    """A graph of nodes. It starts at the first one defined, unless `start` names another.

    `files` are bundled beside the code, and `permissions` is the mode that the flow needs.
    """

    def __init__(
        self,
        name: str,
        *,
        start: str | None = None,
        files: Sequence[str | os.PathLike[str]] = (),
        permissions: PermissionMode | None = None,
        **unknown: None,
    ) -> None:
        _refuse_unknown("Flow", unknown, ("start", "files", "permissions"))
        if not isinstance(name, str) or not name.strip():
            raise FlowError(f"a flow's name cannot be {name!r}; give a string")
        if isinstance(files, str | os.PathLike):
            raise FlowError(f"files= takes a list; write files=[{files!r}]")
        if permissions is not None:
            _check_choice("permissions", permissions, get_args(PermissionMode))
        self.name = name
        self.start = start
        self.files = [os.fspath(file) for file in files]
        self.permissions = permissions
        self.nodes: dict[str, FlowNode[Any]] = {}
        self.edges: dict[str, Edge] = {}
        self.key_functions: dict[str, Callable[[Any], object]] = {}  # by the forking node
        self.fork_placements: dict[str, PlacementOptions] = {}
        self.source: str | None = sys._getframe(1).f_globals.get("__file__")

    @overload
    def compute(self, function: Callable[[Context], Awaitable[T]], /) -> FlowNode[T]: ...
    @overload
    def compute(self, function: Callable[[Context], T], /) -> FlowNode[T]: ...
    @overload
    def compute(self, **options: Unpack[NodeOptions]) -> Decorator: ...
    def compute(self, *function: Any, **options: Any) -> Any:
        """What the function returns is the output."""
        return self._define("compute", function, options)

    @overload
    def action(self, function: Callable[[Context], Awaitable[T]], /) -> FlowNode[T]: ...
    @overload
    def action(self, function: Callable[[Context], T], /) -> FlowNode[T]: ...
    @overload
    def action(self, **options: Unpack[NodeOptions]) -> Decorator: ...
    def action(self, *function: Any, **options: Any) -> Any:
        """Like `compute`, for a function with side effects, such as `ctx.shell`."""
        return self._define("action", function, options)

    @overload
    def acp(self, function: PromptFunction, /) -> FlowNode[str]: ...
    @overload
    def acp(
        self, *, output: type[T], **options: Unpack[AgentOptions]
    ) -> Callable[[PromptFunction], FlowNode[T]]: ...
    @overload
    def acp(
        self, *, parse: Callable[..., T], **options: Unpack[AgentOptions]
    ) -> Callable[[PromptFunction], FlowNode[T]]: ...
    @overload
    def acp(self, **options: Unpack[AgentOptions]) -> Callable[[PromptFunction], FlowNode[str]]: ...
    def acp(self, *function: Any, **options: Any) -> Any:
        """The function returns a prompt, and the agent's reply is the output."""
        return self._define("acp", function, options)

    def decision(
        self, *bare: Never, choices: Sequence[str] = (), **options: Unpack[AgentOptions]
    ) -> Callable[[PromptFunction], FlowNode[Decision]]:
        """The function returns a question. The output has the agent's `route` and `reason`."""
        if bare:
            raise FlowError("a decision needs its choices; write @flow.decision(choices=[...])")
        return partial(self._add, "decision", {"choices": choices, **options})

    @overload
    def shell(self, function: "Function[Argv | Command]", /) -> "FlowNode[ShellResult]": ...
    @overload
    def shell(
        self, *, parse: Callable[..., T], check: bool = True, **options: Unpack[NodeOptions]
    ) -> "Callable[[Function[Argv | Command]], FlowNode[T]]": ...
    @overload
    def shell(
        self, *, check: bool = True, **options: Unpack[NodeOptions]
    ) -> "Callable[[Function[Argv | Command]], FlowNode[ShellResult]]": ...
    def shell(self, *function: Any, **options: Any) -> Any:
        """The function returns a command, and its result is the output."""
        return self._define("shell", function, options)

    @overload
    def checkpoint(self, function: Function[object], /) -> FlowNode[Any]: ...
    @overload
    def checkpoint(
        self, *, output: type[T], **options: Unpack[NodeOptions]
    ) -> Callable[[Function[object]], FlowNode[T]]: ...
    @overload
    def checkpoint(
        self, *, choices: Sequence[str], **options: Unpack[NodeOptions]
    ) -> Callable[[Function[object]], FlowNode[str]]: ...
    @overload
    def checkpoint(
        self, **options: Unpack[NodeOptions]
    ) -> Callable[[Function[object]], FlowNode[Any]]: ...
    def checkpoint(self, *function: Any, **options: Any) -> Any:
        """The function returns a summary. The run waits, and a person's answer is the output."""
        return self._define("checkpoint", function, options)

    def subflow(
        self, other: "Flow", /, **options: Unpack[NodeOptions]
    ) -> Callable[[Function[object]], FlowNode[dict[str, Any]]]:
        """The function returns the input for another flow, whose outputs are the output."""
        if not isinstance(other, Flow):
            raise FlowError("subflow needs the flow to run; write @flow.subflow(other)")
        return partial(self._add, "subflow", {"flow": other, **options})

    def preset(
        self,
        preset: str | os.PathLike[str] | None = None,
        /,
        *,
        settings: Mapping[str, Any] | None = None,
        **options: Unpack[NodeOptions],
    ) -> Callable[[Function[str]], FlowNode[PresetResult]]:
        """The function returns the objective of a role loop, whose result is the output.

        Without a preset, the submitter names it with `--node-preset`.
        """
        if callable(preset):
            raise FlowError('@flow.preset needs parentheses; write @flow.preset("autocode")')
        return partial(self._add, "preset", {"preset": preset, "settings": settings, **options})

    def edge(self, source: Target, to: Target, *further: Target) -> None:
        """One node follows another. More nodes make a chain."""
        for before, after in zip((source, to, *further), (to, *further), strict=False):
            self._connect(before, NextEdge(self._name(after)))

    def switch(
        self,
        node: Target,
        *,
        on: str = "",
        cases: Mapping[Any, Target] | None = None,
        default: Target | None = None,
        **unknown: None,
    ) -> None:
        """Choose the next node by the output (`$.a.b`) or the result (`$result.outcome`)."""
        _refuse_unknown("switch", unknown, ("on", "cases", "default"))
        if not isinstance(cases, Mapping) or not (cases or default):
            raise FlowError("a switch needs cases=, a dict from values to nodes")
        named = {}
        for value, target in cases.items():
            if (case := case_name(value)) is None:
                raise FlowError(f"a case cannot be {value!r}; use a string, number or boolean")
            named[case] = self._name(target)
        fallback = None if default is None else self._name(default)
        self._connect(node, SwitchEdge(check_path(on, "on"), named, fallback))

    def fan_out(
        self,
        node: Target,
        *,
        over: str = "$",
        to: Target = "",
        join: Target = "",
        key: str | Callable[[Any], str | int] | None = None,
        limit: int | None = None,
        on_error: OnError = "fail",
        min_ok: int = 1,
        worktree: bool = False,
        **placement: Unpack[ForkOptions],
    ) -> None:
        """Run one branch for each item at `over`, from `to` until `join`.

        `key` names each branch. It is a path within the item, or a function of the item.
        """
        _refuse_unknown("fan_out", placement, ("over", "key", *_FORK_OPTIONS))
        key_path = None if key is None else "" if callable(key) else check_path(key, "key")
        self._fork(
            node, [to], join, check_path(over, "over"), limit, on_error, min_ok, worktree, placement
        )
        name = self._name(node)
        fork = self.edges[name]
        assert isinstance(fork, ForkEdge)
        self.edges[name] = replace(fork, key=key_path)
        if callable(key):
            self.key_functions[name] = key

    def parallel(
        self,
        node: Target,
        *,
        to: Sequence[Target] = (),
        join: Target = "",
        limit: int | None = None,
        on_error: OnError = "fail",
        min_ok: int = 1,
        worktree: bool = False,
        **placement: Unpack[ForkOptions],
    ) -> None:
        """Run one branch from each node in `to`, until `join`."""
        _refuse_unknown("parallel", placement, _FORK_OPTIONS)
        if not isinstance(to, list | tuple):
            raise FlowError("parallel's to= takes a list of nodes")
        self._fork(node, to, join, None, limit, on_error, min_ok, worktree, placement)

    def _fork(
        self,
        node: Target,
        to: Sequence[Target],
        join: Target,
        over: str | None,
        limit: int | None,
        on_error: OnError,
        min_ok: int,
        worktree: bool,
        options: PlacementOptions,
    ) -> None:
        if not to or not all(to) or not join:
            raise FlowError(f"the branches of {self._name(node)} need both to= and join=")
        _check_choice("on_error", on_error, get_args(OnError))
        if not isinstance(worktree, bool):
            raise FlowError(f"worktree= cannot be {worktree!r}; give True or False")
        most = None if limit is None else positive(limit, "a fork's limit=")
        starts = [self._name(start) for start in to]
        name = self._name(node)
        if not isinstance(min_ok, int) or isinstance(min_ok, bool) or min_ok < 0:
            raise FlowError(f"min_ok= cannot be {min_ok!r}; give a whole number, 0 or more")
        if min_ok != 1 and on_error != "collect":
            raise FlowError(
                f'every branch of {name} must succeed; min_ok= needs on_error="collect"'
            )
        if over is None and min_ok > len(starts):
            raise FlowError(f"{name} has fewer branches than min_ok={min_ok}; lower min_ok=")
        placement = placement_of(options, f"the fork of {name}")
        if placement and worktree and not options.get("workspace"):
            raise FlowError(f"the branches of {name} have a place each; leave out worktree=")
        fork = ForkEdge(starts, self._name(join), over, most, on_error, worktree, placement, min_ok)
        worktrees = fork_worktrees(options, f"the fork of {name}", worktree=worktree)
        self._connect(node, replace(fork, worktrees=worktrees))
        self.fork_placements[name] = options

    def _define(self, kind: NodeKind, function: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
        """A decorator works with or without parentheses."""
        return (
            self._add(kind, options, *function) if function else partial(self._add, kind, options)
        )

    def _add(self, kind: NodeKind, options: Mapping[str, Any], function: Any) -> FlowNode[Any]:
        if not callable(function) or not getattr(function, "__name__", "").isidentifier():
            raise FlowError(f"@flow.{kind} decorates a named function, and takes keywords only")
        node: FlowNode[Any] = FlowNode(kind, function, options)
        if self.nodes.setdefault(node.name, node) is not node:
            raise FlowError(f"two nodes are named {node.name}; rename one")
        return node

    def _connect(self, source: Target, edge: Edge) -> None:
        name = self._name(source)
        if self.edges.setdefault(name, edge) is not edge:
            raise FlowError(
                f"{name} has two edges; keep one, or use switch, parallel or fan_out to branch"
            )

    def _name(self, target: Target) -> str:
        if isinstance(target, str):
            return target
        if not isinstance(target, FlowNode):
            name = getattr(target, "__name__", repr(target))
            raise FlowError(f"{name} is not a node; decorate it, for example with @flow.compute")
        if self.nodes.get(target.name) is not target:
            raise FlowError(f"{target.name} is a node of another flow; run that with @flow.subflow")
        return target.name


def _refuse_unknown(what: str, given: Mapping[str, object], known: Sequence[str]) -> None:
    for option in (name for name in given if name not in known):
        raise FlowError(f"{what} has no option {option!r}; {suggest(option, known)}")


def _check_choice(option: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise FlowError(f"{option}= cannot be {value!r}; {suggest(str(value), choices)}")
