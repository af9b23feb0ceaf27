"""What each kind of node does with its function. This runs in a flow host."""

import inspect
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from acpq.errors import AcpqError
from acpq.flows.context import Context
from acpq.flows.flow import Flow
from acpq.flows.nodes import FlowNode
from acpq.flows.paths import follow, show
from acpq.flows.placement import NAMES, placement_of
from acpq.flows.replies import extract_json, request_for
from acpq.flows.scripting import STAND_IN, signature
from acpq.util.jsontext import to_json
from acpq.util.limits import OUTPUT_BYTES
from acpq.wire.graph import ForkEdge
from acpq.wire.placement import Placement
from acpq_worker.hosts.protocol import HostRequest, NodePrompt

if TYPE_CHECKING:
    import asyncio


class WrongShapeError(AcpqError):
    """A reply or an answer does not have the shape that the node demands."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def perform(node: FlowNode[Any], request: HostRequest, ctx: Context) -> bytes:
    argument = msgspec.json.decode(request.argument)
    if request.action == "parse":
        output = _parse_reply(node, argument, ctx)
    elif request.action == "accept":
        output = _accept(node, argument)
    elif request.action == "accept_text":
        output = _accept_text(node, argument)
    elif node.data.traits.has_session:
        return msgspec.json.encode(_ask(node, ctx))
    elif node.data.kind == "shell":
        output = _run_shell(node, ctx)
    else:
        output = _finish(node.function(ctx))
    return to_json(output, "the output", OUTPUT_BYTES)


def locate(flow: Flow, request: HostRequest, ctx: Context) -> bytes:
    """The placement that the functions of a node, or of its fork, return."""
    name, is_fork = request.node, request.action == "locate_branch"
    options: Mapping[str, Any] = flow.fork_placements[name] if is_fork else flow.nodes[name].options
    given = {key: options[key] for key in NAMES if key in options}
    values = {key: _finish(each(ctx)) if callable(each) else each for key, each in given.items()}
    placement = placement_of(values, f"the fork of {name}" if is_fork else name) or Placement()
    if placement.is_computed or (is_fork and placement == Placement()):
        raise AcpqError(f"{min(given)}= gave no place; it must give a string")
    return msgspec.json.encode(placement)


def keys_of(flow: Flow, request: HostRequest) -> bytes:
    """What the `key=` function of a node's fan-out returns for each item in the node's output."""
    fork, key = flow.edges[request.node], flow.key_functions[request.node]
    assert isinstance(fork, ForkEdge)
    items = follow(fork.over or "$", msgspec.json.decode(request.argument))
    return to_json([_finish(key(item)) for item in items], "a key", OUTPUT_BYTES)


def _ask(node: FlowNode[Any], ctx: Context) -> NodePrompt:
    from acpq.acp.content import encode_prompt, text_block

    blocks = msgspec.json.decode(encode_prompt(_finish(node.function(ctx))))
    reminder = None if node.shape is None else request_for(node.shape)
    if reminder and blocks[-1]["type"] == "text":
        blocks[-1]["text"] += f"\n\n{reminder}"
    elif reminder:
        blocks.append(text_block(reminder))
    agent, model, cwd = (_setting(node, name, ctx) for name in ("agent", "model", "cwd"))
    if stand_in := os.environ.get(STAND_IN):
        # The option only serves to keep different agents' sessions apart.
        agent, model = agent and f"{stand_in} --option agent={agent.encode().hex()}", None
        blocks.append(text_block(signature(node.name)))
        reminder = reminder and f"{reminder}\n{signature(node.name)}"
    return NodePrompt(
        blocks, agent, model, cwd, bool(reminder or node.options.get("parse")), reminder
    )


def _setting(node: FlowNode[Any], name: str, ctx: Context) -> str | None:
    value = node.options.get(name)
    value = _finish(value(ctx)) if callable(value) else value
    if value is not None and not isinstance(value, str | os.PathLike):
        raise AcpqError(f"{name}= gave {value!r}; it must give a string or None")
    return None if value is None else str(os.fspath(value))


def _parse_reply(node: FlowNode[Any], reply: str, ctx: Context) -> object:
    if parse := node.options.get("parse"):
        return _call_parser(parse, reply, ctx)
    try:
        return extract_json(reply, node.shape)
    except ValueError as error:
        raise WrongShapeError("shape", str(error)) from None


def _accept(node: FlowNode[Any], answer: object) -> object:
    if node.shape is None:
        return answer
    try:
        return msgspec.convert(answer, node.shape)
    except msgspec.ValidationError as error:
        advice = f"choose from {', '.join(node.data.choices)}" if node.data.choices else error
        raise WrongShapeError(
            "answer", f"{show(answer)} is no answer to {node.name}; {advice}"
        ) from None


def _accept_text(node: FlowNode[Any], text: str) -> object:
    """What a person typed stays as typed, unless the node takes no such text."""
    try:
        return _accept(node, text)
    except WrongShapeError as misfit:
        try:
            value = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            raise misfit from None
    return _accept(node, value)


def _run_shell(node: FlowNode[Any], ctx: Context) -> object:
    from acpq.config.secret_values import secret_values
    from acpq.flows.live_output import SecretFilter
    from acpq.flows.shell import Command

    given = _finish(node.function(ctx))
    command = given if isinstance(given, Command) else Command(given)
    command = msgspec.structs.replace(command, log=command.log is not False)
    result = ctx.shell(command, check=node.options.get("check", True))
    keys = secret_values([*os.environ.items(), *(command.env or {}).items()])
    redact = SecretFilter.of(keys).redact
    result = msgspec.structs.replace(
        result,
        args=[redact(word) for word in result.args],
        stdout=redact(result.stdout),
        stderr=redact(result.stderr),
        combined_output=redact(result.combined_output),
    )
    parse = node.options.get("parse")
    return _call_parser(parse, result, ctx) if parse else result


def _call_parser(parse: Callable[..., Any], subject: object, ctx: Context) -> object:
    """A parser gets the context too if it needs a second argument."""
    try:
        inspect.signature(parse).bind(subject)
    except TypeError:
        return _finish(parse(subject, ctx))
    except ValueError:
        pass  # Built-ins such as `int` have no signature.
    return _finish(parse(subject))


def _finish(returned: Any) -> Any:
    async def wait(awaitable: Awaitable[Any]) -> Any:
        return await awaitable

    return _runner().run(wait(returned)) if inspect.isawaitable(returned) else returned


@cache
def _runner() -> "asyncio.Runner":
    """One loop for the host's life, so that a client made in one step works in the next."""
    import asyncio

    return asyncio.Runner()
