"""A node: a function, and the options that it was given."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar, cast, get_args

import msgspec
from msgspec import Struct

from acpq.errors import AcpqError, FlowError, suggest
from acpq.flows.context import Context
from acpq.flows.outputs import decode_as, is_convertible, returned_by
from acpq.flows.placement import PlacementOptions, placement_of
from acpq.flows.policies import Limit, Retry, positive
from acpq.util.durations import Duration, parse_duration
from acpq.util.jsontext import to_json
from acpq.util.limits import MIB
from acpq.wire.graph import Node, SandboxMode
from acpq.wire.kinds import NODE_KINDS, NodeKind

T_co = TypeVar("T_co", covariant=True)

Directory = str | os.PathLike[str]


class NodeOptions(PlacementOptions, total=False):
    timeout: Duration | None
    attempts: int | None
    retry: Retry | None
    limit: Limit | None
    sandbox: SandboxMode | None


class AgentOptions(NodeOptions, total=False):
    agent: str | Callable[[Context], str | None] | None
    model: str | Callable[[Context], str | None] | None
    cwd: Directory | Callable[[Context], Directory | None] | None
    session: str | None


class Decision(Struct, frozen=True):
    route: str
    reason: str


class PresetResult(Struct, frozen=True):
    """How a role loop completed."""

    reason: str
    iterations: int
    summary: str


_COMMON = frozenset(NodeOptions.__optional_keys__)
_AGENT = frozenset(AgentOptions.__optional_keys__)
_OPTIONS: dict[NodeKind, frozenset[str]] = {
    "compute": _COMMON,
    "action": _COMMON,
    "acp": _AGENT | {"output", "parse"},
    "decision": _AGENT | {"choices"},
    "shell": _COMMON | {"check", "parse"},
    "checkpoint": _COMMON | {"choices", "output"},
    "subflow": _COMMON | {"flow"},
    "preset": _COMMON | {"preset", "settings"},
}
_TYPES: dict[str, tuple[Any, str]] = {
    "retry": (Retry, "a Retry"),
    "limit": (Limit, "a Limit"),
    "session": (str, "a name or None"),
    "agent": (str | Callable, "a string or a function"),
    "model": (str | Callable, "a string or a function"),
    "cwd": (str | os.PathLike | Callable, "a path or a function"),
    "parse": (Callable, "a function"),
    "check": (bool, "True or False"),
    "preset": (str | os.PathLike, "a name or a path"),
    "settings": (Mapping, "a dict"),
}


class FlowNode(Generic[T_co]):
    """What `Flow`'s decorators return. The type parameter is the node's output type."""

    def __init__(
        self, kind: NodeKind, function: Callable[..., Any], options: Mapping[str, Any]
    ) -> None:
        self.name: str = function.__name__
        self.function = function
        self.options = options
        _check_options(kind, self.name, options)
        timeout, attempts = options.get("timeout"), options.get("attempts")
        self.data = Node(
            self.name,
            kind,
            timeout=None if timeout is None else parse_duration(timeout, f"{self.name}'s timeout"),
            attempts=None if attempts is None else positive(attempts, f"{self.name}'s attempts"),
            retry=retry.rule if (retry := options.get("retry")) else None,
            limit=limit.rule if (limit := options.get("limit")) else None,
            session=options.get("session", "main") if NODE_KINDS[kind].has_session else None,
            choices=_choices(self.name, kind, options.get("choices")),
            placement=placement_of(options, self.name),
            agent="" if callable(agent := options.get("agent")) else agent,
            sandbox=options.get("sandbox"),
            preset=os.fspath(preset) if (preset := options.get("preset")) else None,
            preset_settings=_settings_json(self.name, options.get("settings")),
        )

    def __repr__(self) -> str:
        return f"<{self.data.kind} node {self.name}>"

    @property
    def shape(self) -> Any:
        """The type that a reply or an answer must fit, if the node demands one."""
        if not self.data.choices:
            return self.options.get("output")
        choice = Literal[tuple(self.data.choices)]  # type: ignore[valid-type]
        if self.data.kind == "checkpoint":
            return choice
        return msgspec.defstruct("Decision", [("route", choice), ("reason", str, "")])

    def decode(self, output: bytes) -> T_co:
        try:
            return cast(T_co, decode_as(output, self._output_type))
        except msgspec.ValidationError as error:
            raise AcpqError(
                f"the output of {self.name} is not what it declares: {error}; mend its return type"
            ) from None

    @cached_property
    def _output_type(self) -> Any:
        if parse := self.options.get("parse"):
            return returned_by(parse)
        match self.data.kind:
            case "compute" | "action":
                return returned_by(self.function)
            case "decision":
                return Decision
            case "preset":
                return PresetResult
            case "shell":
                from acpq.flows.shell import ShellResult

                return ShellResult
        return self.options.get("output") or Any


def _check_options(kind: NodeKind, name: str, options: Mapping[str, Any]) -> None:
    for option, value in options.items():
        if option not in _OPTIONS[kind]:
            advice = suggest(option, _OPTIONS[kind] - {"flow", "preset"})
            raise FlowError(f"the {kind} node {name} has no option {option!r}; {advice}")
        expected, description = _TYPES.get(option, (object, ""))
        if value is not None and (not isinstance(value, expected) or value == ""):
            raise FlowError(f"{name}'s {option}= cannot be {value!r}; give {description}")
    if (sandbox := options.get("sandbox")) not in (None, *get_args(SandboxMode)):
        advice = suggest(str(sandbox), get_args(SandboxMode))
        raise FlowError(f"{name}'s sandbox= cannot be {sandbox!r}; {advice}")
    if sandbox and kind == "subflow":
        raise FlowError(f"{name}'s sandbox= would not reach its subflow; set it on those nodes")
    if sandbox and kind == "preset":
        raise FlowError(f"{name}'s sandbox= would not reach its roles; give the run --sandbox")
    if (output := options.get("output")) is not None:
        if other := next((o for o in ("parse", "choices") if options.get(o)), None):
            raise FlowError(f"{name} has both output= and {other}=; keep one")
        if not is_convertible(output):
            raise FlowError(
                f"{name}'s output= cannot be {output!r}; give a Struct, a dataclass or a JSON type"
            )


def _settings_json(name: str, settings: Mapping[str, Any] | None) -> str:
    return to_json(dict(settings), f"{name}'s settings=", MIB).decode() if settings else ""


def _choices(name: str, kind: NodeKind, choices: object) -> list[str] | None:
    if choices is None and kind != "decision":
        return None
    listed = list(choices) if isinstance(choices, Sequence) and not isinstance(choices, str) else []
    if not listed or not all(isinstance(c, str) for c in listed) or len(set(listed)) < len(listed):
        raise FlowError(f"{name}'s choices= cannot be {choices!r}; list some different strings")
    return listed
