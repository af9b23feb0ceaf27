"""The steps of a script. `manual/reference/scripts.py` describes each."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator

from acpq.testing.agent.script import Steps, without_scripts
from acpq.testing.agent.turn import EndTurn, ScriptedTurn
from acpq.testing.agent.wire import INVALID_PARAMS, ErrorResponse, Json, cost_update, text_chunk

StepPlayer = Callable[[ScriptedTurn, Json], None]

POLL_SECONDS = 0.01
CHILD_SECONDS = 300  # Long enough for a leak check to see the child, which then exits by itself.

_STEPS: dict[str, tuple[StepPlayer, set[str]]] = {}
_running_commands: set[int] = set()


def play(turn: ScriptedTurn, steps: Steps) -> None:
    for step in [steps] if isinstance(steps, str) else steps:
        fields = {"say": step} if isinstance(step, str) else step
        verbs = [key for key in fields if key in _STEPS]
        if len(verbs) != 1:
            raise ErrorResponse(
                INVALID_PARAMS, f"A step needs exactly one verb: {json.dumps(step)}"
            )
        function, known = _STEPS[verbs[0]]
        if unknown := sorted(fields.keys() - known):
            raise ErrorResponse(
                INVALID_PARAMS, f"The step {verbs[0]!r} has no field {unknown[0]!r}"
            )
        function(turn, fields)


def kill_commands() -> None:
    for group in list(_running_commands):
        _kill_group(group)


def _step(verb: str, *fields: str) -> Callable[[StepPlayer], StepPlayer]:
    def register(function: StepPlayer) -> StepPlayer:
        _STEPS[verb] = function, {verb, *fields}
        return function

    return register


def _rounds(turn: ScriptedTurn, step: Json) -> Iterator[int]:
    began = time.monotonic()
    for number in range(step.get("repeat", 1)):
        if "every" in step:
            turn.pause(max(began + number * step["every"] - time.monotonic(), 0))
        yield number
        if "delay" in step:
            turn.pause(step["delay"])


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


# Speaking


@_step("say", "repeat", "delay", "every")
def _say(turn: ScriptedTurn, step: Json) -> None:
    text = _as_text(step["say"])
    for number in _rounds(turn, step):
        turn.say(text.replace("{n}", str(number)) if "repeat" in step else text)


@_step("think", "repeat", "delay")
def _think(turn: ScriptedTurn, step: Json) -> None:
    for number in _rounds(turn, step):
        turn.update(text_chunk(step["think"].replace("{n}", str(number)), "agent_thought_chunk"))


@_step("bytes", "chunk")
def _bytes(turn: ScriptedTurn, step: Json) -> None:
    total = step["bytes"]
    size = step.get("chunk") or total or 1
    for offset in range(0, total, size):
        turn.say("x" * min(size, total - offset))


_FACTS: dict[str, Callable[[ScriptedTurn], object]] = {
    "pid": lambda turn: os.getpid(),
    "cwd": lambda turn: turn.session.cwd,
    "process_cwd": lambda turn: os.getcwd(),
    "session": lambda turn: turn.session.id,
    "turn": lambda turn: len(turn.session.turns) + 1,
    "mode": lambda turn: turn.session.mode,
    "model": lambda turn: turn.session.options.get("model", ""),
    "options": lambda turn: turn.session.options,
    "setup": lambda turn: turn.session.setup,
    "client": lambda turn: turn.client,
    "prompt": lambda turn: turn.prompt,
    "prompt_length": lambda turn: len(turn.prompt),
    "prompt_sha256": lambda turn: hashlib.sha256(turn.prompt.encode()).hexdigest(),
    "blocks": lambda turn: [_describe_block(block) for block in turn.blocks],
}


def _describe_block(block: Json) -> Json:
    body = block.get("text") or block.get("data") or json.dumps(block, sort_keys=True)
    digest = hashlib.sha256(body.encode()).hexdigest()
    return {"type": block["type"], "length": len(body), "sha256": digest}


@_step("show")
def _show(turn: ScriptedTurn, step: Json) -> None:
    if step["show"] not in _FACTS:
        raise ErrorResponse(INVALID_PARAMS, f"'show' takes one of: {', '.join(_FACTS)}")
    turn.say(_as_text(_FACTS[step["show"]](turn)))


@_step("env")
def _env(turn: ScriptedTurn, step: Json) -> None:
    turn.say(os.environ.get(step["env"], "<unset>"))


@_step("recall")
def _recall(turn: ScriptedTurn, step: Json) -> None:
    earlier = [past[side] for past in turn.session.turns for side in ("prompt", "reply")]
    # Scripts do not count, or one `recall` would teach the word to the next.
    known = any(step["recall"] in without_scripts(text) for text in [*earlier, turn.preamble])
    turn.say("remembered" if known else "forgotten")


# Other updates


@_step("plan")
def _plan(turn: ScriptedTurn, step: Json) -> None:
    entries = [{"content": entry} if isinstance(entry, str) else entry for entry in step["plan"]]
    defaults = {"priority": "medium", "status": "pending"}
    turn.update({"sessionUpdate": "plan", "entries": [defaults | entry for entry in entries]})


@_step("tool", "kind", "path", "input", "output", "output_bytes", "status", "repeat", "delay")
def _tool(turn: ScriptedTurn, step: Json) -> None:
    output = step.get("output", "") + "x" * step.get("output_bytes", 0)
    for number in _rounds(turn, step):
        title = step["tool"].replace("{n}", str(number))
        call = turn.start_tool(
            title, step.get("kind", "other"), step.get("path"), step.get("input")
        )
        turn.finish_tool(call, step.get("status", "completed"), output)


@_step("update", "repeat", "delay")
def _update(turn: ScriptedTurn, step: Json) -> None:
    for _ in _rounds(turn, step):
        turn.update(step["update"])


@_step("notify", "params")
def _notify(turn: ScriptedTurn, step: Json) -> None:
    turn.wire.send({"method": step["notify"], "params": step.get("params", {})})


@_step("cost", "currency", "used", "size")
def _cost(turn: ScriptedTurn, step: Json) -> None:
    turn.sessions.charge(turn.session, step["cost"])
    details = {name: value for name, value in step.items() if name != "cost"}
    turn.update(cost_update(turn.session.cost, **details))


@_step("late", "after")
def _late(turn: ScriptedTurn, step: Json) -> None:
    turn.late.append((step.get("after", 0.05), step["late"]))


# Waiting


@_step("sleep")
def _sleep(turn: ScriptedTurn, step: Json) -> None:
    turn.pause(step["sleep"])


@_step("wait_for")
def _wait_for(turn: ScriptedTurn, step: Json) -> None:
    while not turn.path(step["wait_for"]).exists():
        turn.pause(POLL_SECONDS)


@_step("hang")
def _hang(turn: ScriptedTurn, step: Json) -> None:
    if step["hang"] == "forever":
        threading.Event().wait()
    while True:
        turn.pause(3600)


@_step("on_cancel")
def _on_cancel(turn: ScriptedTurn, step: Json) -> None:
    turn.on_cancel = step["on_cancel"]


# Ending the turn


@_step("stop")
def _stop(turn: ScriptedTurn, step: Json) -> None:
    raise EndTurn(step["stop"])


@_step("error", "message", "data")
def _error(turn: ScriptedTurn, step: Json) -> None:
    raise ErrorResponse(step["error"], step.get("message", "Scripted error"), step.get("data"))


@_step("usage")
def _usage(turn: ScriptedTurn, step: Json) -> None:
    tokens = {"inputTokens": 0, "outputTokens": 0, **step["usage"]}
    total = tokens["inputTokens"] + tokens["outputTokens"]
    turn.result["usage"] = {"totalTokens": total, **tokens}


@_step("meta")
def _meta(turn: ScriptedTurn, step: Json) -> None:
    turn.result.setdefault("_meta", {}).update(step["meta"])


@_step("first", "then", "else", "key")
def _first(turn: ScriptedTurn, step: Json) -> None:
    execution = turn.execution(step.get("key") or json.dumps(turn.script, sort_keys=True))
    play(turn, step.get("then" if execution <= step["first"] else "else", []))


# The process


@_step("noise")
def _noise(turn: ScriptedTurn, step: Json) -> None:
    turn.wire.write_line(step["noise"])


@_step("stderr", "repeat", "delay")
def _stderr(turn: ScriptedTurn, step: Json) -> None:
    for number in _rounds(turn, step):
        print(step["stderr"].replace("{n}", str(number)), file=sys.stderr, flush=True)


@_step("exit", "orphan")
def _exit(turn: ScriptedTurn, step: Json) -> None:
    if step.get("orphan"):
        _start_child(turn, ["sleep", str(CHILD_SECONDS)], output=None)
    turn.record("exit", code=step["exit"])
    if step["exit"] < 0:
        os.kill(os.getpid(), -step["exit"])
        threading.Event().wait()  # The signal may reach another thread a moment later.
    os._exit(step["exit"])


@_step("spawn")
def _spawn(turn: ScriptedTurn, step: Json) -> None:
    argv = step["spawn"] if isinstance(step["spawn"], list) else ["sleep", str(CHILD_SECONDS)]
    _start_child(turn, argv, output=subprocess.DEVNULL)


def _start_child(turn: ScriptedTurn, argv: list[str], output: int | None) -> None:
    child = subprocess.Popen(
        argv,
        cwd=turn.session.cwd,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )
    turn.record("spawn", child=child.pid, argv=argv)
    threading.Thread(target=child.wait, daemon=True).start()  # A zombie would look alive.


# Files and commands, without the client


@_step("write", "content")
@_step("append", "content")
def _write(turn: ScriptedTurn, step: Json) -> None:
    verb, mode = ("write", "wb") if "write" in step else ("append", "ab")
    path = turn.path(step[verb])
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as file:
        file.write(step.get("content", "").encode())


@_step("shell", "quiet")
def _shell(turn: ScriptedTurn, step: Json) -> None:
    call = turn.start_tool(step["shell"], "execute", None, {"command": step["shell"]})
    with subprocess.Popen(
        ["/bin/sh", "-c", step["shell"]],
        cwd=turn.session.cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as command:
        _running_commands.add(command.pid)
        turn.record("spawn", child=command.pid, argv=command.args)
        try:
            output = _output_of(turn, command)
        except EndTurn:
            _kill_group(command.pid)
            raise
        finally:
            _running_commands.discard(command.pid)
    turn.finish_tool(call, "failed" if command.returncode else "completed", output)
    if output and not step.get("quiet"):
        turn.say(output)


def _output_of(turn: ScriptedTurn, command: subprocess.Popen[bytes]) -> str:
    while True:
        try:
            return command.communicate(timeout=5 * POLL_SECONDS)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            turn.pause(0)


def _kill_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


# Requests to the client


@_step("permission", "kind", "path", "input", "options", "session_id", "bare", "then", "else")
def _permission(turn: ScriptedTurn, step: Json) -> None:
    kind = step.get("kind", "edit")
    call = turn.start_tool(step["permission"], kind, step.get("path"), step.get("input"))
    shown = {"toolCallId": call["toolCallId"]} if step.get("bare") else call
    answer = turn.ask(shown, step.get("options"), sessionId=step.get("session_id", turn.session.id))
    allowed = answer.startswith("allow")
    turn.finish_tool(call, "completed" if allowed else "failed")
    if "then" in step or "else" in step:
        play(turn, step.get("then" if allowed else "else", []))
    else:
        turn.say(answer)


@_step("request", "params", "quiet")
def _request(turn: ScriptedTurn, step: Json) -> None:
    params = dict(step.get("params", {}))
    if "path" in params:
        params["path"] = params["path"].replace("{cwd}", turn.session.cwd)
    answer = turn.call(step["request"], params)
    if not step.get("quiet"):
        turn.say(json.dumps(answer))


@_step("terminal", "args", "params", "kill")
def _terminal(turn: ScriptedTurn, step: Json) -> None:
    arguments = {"args": step["args"]} if "args" in step else {}
    request = {"command": step["terminal"], **arguments, **step.get("params", {})}
    answer = turn.call("terminal/create", request)
    if "result" in answer:
        terminal = {"terminalId": answer["result"]["terminalId"]}
        if step.get("kill"):
            turn.call("terminal/kill", terminal)
        turn.call("terminal/wait_for_exit", terminal)
        answer = turn.call("terminal/output", terminal)
        turn.call("terminal/release", terminal)
    turn.say(json.dumps(answer))
