"""Running a flow for real, on a private cluster, with scripted replies in place of agents."""

import os
import re
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, aclosing, contextmanager
from pathlib import Path
from typing import Any, Self, Unpack
from unittest.mock import patch

import msgspec
from anyio.from_thread import start_blocking_portal
from msgspec.structs import replace

from acpq.client.client import Client
from acpq.client.runs.handle import RunHandle
from acpq.cluster import local
from acpq.config.home import Home
from acpq.config.options import RunOptions
from acpq.errors import RunFailedError, UsageError, suggest
from acpq.flows.bundle import bundle_flow
from acpq.flows.flow import Flow
from acpq.flows.nodes import FlowNode
from acpq.flows.scripting import STAND_IN, signature, unsigned
from acpq.history.views import Run
from acpq.wire.run_events import CheckpointEvent

_DEFAULTS: RunOptions = {
    "on_limit": "fail",
    "permissions": "approve-all",
    "timeout": "2m",
    "ttl": "5s",
}
_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
_UNSCRIPTED = {
    "match": r"\[asked by (\w+)\](\Z|\n\n## )",
    "steps": [{"error": -32603, "message": "no reply is scripted for {1}; add it to replies="}],
}


class Script:
    """A reply made of the scripted agent's steps, for one that edits files, costs or fails."""

    def __init__(self, *steps: str | Mapping[str, Any]) -> None:
        self.steps = steps


class InTurn:
    """Replies or answers that are given one after another. The last repeats."""

    def __init__(self, first: object, *others: object) -> None:
        self.values = (first, *others)


class ScriptedCluster:
    """A local cluster of its own, which lasts as long as the `with` block."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="acpq-")))
            self._home = Home(self._directory / "home")
            stack.callback(local.stop, self._home)
            with self._private_environment():
                stack.enter_context(local.attach(self._home))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(
        self,
        flow: Flow | str | os.PathLike[str],
        input: object = None,  # noqa: A002
        *,
        replies: Mapping[Any, object] | None = None,
        answers: Mapping[Any, object] | None = None,
        check: bool = True,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Run a flow to its end. With `check`, a run that does not complete raises.

        `replies` maps a node, or a compiled pattern to find in the prompt, to the agent's reply;
        the first match is used. `answers` maps a checkpoint node to its answer.
        """
        graphs = bundle_flow(flow, self._home).program.graphs
        nodes = [node for graph in graphs.values() for node in graph.nodes.values()]
        agents = {node.name for node in nodes if node.traits.has_session}
        checkpoints = {node.name for node in nodes if node.kind == "checkpoint"}
        loops = {node.name for node in nodes if node.kind == "preset"}
        rules = [_rule(key, reply, agents, loops) for key, reply in (replies or {}).items()]
        given = {_name(key, checkpoints, "answers"): a for key, a in (answers or {}).items()}
        agent = self._agent([*rules, _UNSCRIPTED])
        with self._private_environment(), start_blocking_portal() as portal:
            env = {**os.environ, **(options.get("env") or {}), STAND_IN: agent}
            chosen: RunOptions = {**_DEFAULTS, **options, "agent": agent, "env": env}
            run: Run = portal.call(_play, flow, input, chosen, given)
        if check and not run.ok:
            error = RunFailedError(run)
            if run.failure and run.failure.detail:
                error.add_note(run.failure.detail)
            raise error
        steps = [replace(s, prompt=s.prompt and unsigned(s.prompt)) for s in run.steps]
        return replace(run, steps=steps)

    def _agent(self, rules: list[Any]) -> str:
        directory = Path(tempfile.mkdtemp(dir=self._directory))
        (file := directory / "rules.json").write_bytes(msgspec.json.encode(rules))
        files = ["--rules", str(file), "--state", str(directory / "state")]
        return shlex.join([sys.executable, "-P", "-m", "acpq.testing.agent", "--free", *files])

    @contextmanager
    def _private_environment(self) -> Iterator[None]:
        """A test must never reach the developer's own cluster."""
        with patch.dict(os.environ, ACPQ_HOME=str(self._directory / "home"), ACPQ_SYNC="0"):
            for name in ("ACPQ_URL", "ACPQ_CLUSTER"):
                os.environ.pop(name, None)
            yield


async def _play(
    flow: Flow | str | os.PathLike[str], given: object, options: RunOptions, answers: dict[str, Any]
) -> Run:
    async with Client() as client:
        handle = await client.submit(flow, given, **options)
        try:
            await _answer_checkpoints(client, handle, answers)
        except Exception:
            await handle.cancel()
            raise
        return await handle.result()


async def _answer_checkpoints(client: Client, handle: RunHandle, answers: dict[str, Any]) -> None:
    asked: Counter[str] = Counter()
    async with aclosing(handle.events()) as events:
        async for event in events:
            if not isinstance(body := event.body, CheckpointEvent):
                continue
            for approval in await client.approvals.list(handle.run_id):
                if approval.id == body.approval:
                    if (node := approval.node) not in answers:
                        raise UsageError(f"the run waits at {node}; add it to answers=")
                    values = _in_turn(answers[node])
                    asked[node] += 1
                    await client.approvals.answer(approval, values[: asked[node]][-1])


def _rule(key: object, reply: object, nodes: set[str], loops: set[str]) -> dict[str, object]:
    if isinstance(key, re.Pattern):
        flags = "".join(letter for flag, letter in _FLAGS.items() if key.flags & flag)
        match = f"(?{flags}){key.pattern}" if flags else key.pattern
    elif (name := _name(key, nodes | loops, "replies")) in loops:
        return _role_loop_rule(name, reply)
    else:
        match = re.escape(signature(name)) + r"\Z"
    scripts = [r.steps if isinstance(r, Script) else [{"say": r}] for r in _in_turn(reply)]
    return {"match": match, "replies": scripts}


def _role_loop_rule(node: str, reply: object) -> dict[str, object]:
    """A single turn stands in for the loop, and completes it with the loop's tool."""

    def steps(each: object) -> list[object]:
        before, summary = (each.steps, "done") if isinstance(each, Script) else ((), str(each))
        return [*before, {"shell": f"{{1}} emit task.complete {shlex.quote(summary)}"}]

    match = re.escape(signature(node)) + r"\n[\s\S]*\n(.+) also takes:\n"
    return {"match": match, "replies": [steps(each) for each in _in_turn(reply)]}


def _in_turn(value: object) -> tuple[object, ...]:
    return value.values if isinstance(value, InTurn) else (value,)


def _name(key: object, nodes: set[str], what: str) -> str:
    name = key.name if isinstance(key, FlowNode) else str(key)
    if name not in nodes:
        raise UsageError(
            f"{what}= names {name!r}, which is no node to take them; {suggest(name, nodes)}"
        )
    return name
