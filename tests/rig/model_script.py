"""What the scripted model answers, whichever API the request came through.

The model keeps no state. The script travels in the prompt,

    MOCK<<[{"write": "/abs/a.txt", "content": "hi"}, {"shell": "ls"}, {"say": "done"}]>>

and the step played is the number of tool results that follow it in the request.

    {"say": text, "repeat": n, "delay": seconds}   ends the turn; "{n}" is the chunk's number
    {"write": path, "content": text}               calls the agent's tool for writing a file
    {"shell": command, "args": {}}                 calls the agent's shell tool
    {"shell": command, "escalate": true}           the same, and Codex asks to leave its sandbox
    {"tool": name, "args": {}}                     calls any tool, as `namespace.name` if need be;
                                                   "{uuid}" is the last one in a tool's result
    {"status": 429, "headers": {}}                 fails the request
    {"recall": word}                               says "remembered" or "forgotten"

A prompt without a script is read as the demo agent reads it: its two sentences become shell
commands, and a closing JSON Schema gets an instance. Anything else gets "ok".
"""

import json
import re
import shlex
import sys
from typing import NamedTuple

from acpq.testing.agent.demo import chores_in, json_answer
from acpq.testing.agent.script import embedded_scripts, without_scripts

MARKER = "MOCK"
OK = {"say": "ok"}
RESULT_TYPES = ("tool_result", "function_call_output", "custom_tool_call_output")
WRITE_TOOLS = ("Write", "write", "write_file", "write_text_file")
SHELL_TOOLS = (
    "Bash",
    "bash",
    "run_shell_command",
    "exec_command",
    "shell_command",
    "execute",
    "shell",
)
DO_CHORE = (
    "import sys; from pathlib import Path; from acpq.testing.agent.demo import Chore; "
    "chore = Chore(*sys.argv[1:]); chore.save(Path(), chore.content(Path()))"
)


class ToolCall(NamedTuple):
    name: str
    arguments: dict


def mock_script(*steps):
    """The text to put in a prompt."""
    return f"{MARKER}<<{json.dumps(steps)}>>"


def offered_tools(request):
    """The properties of each tool's parameters, by the tool's name."""
    tools = {}
    for tool in request.get("tools") or []:
        for function in tool.get("functionDeclarations") or [tool.get("function", tool)]:
            keys = ("parameters", "input_schema", "parametersJsonSchema")
            schema = next(filter(None, map(function.get, keys)), {})
            tools[function.get("name") or function.get("type")] = schema.get("properties", {})
    return tools


def next_step(request):
    """The step to play, and the tool results that its script has had so far."""
    script, results, texts, earlier = [], [], [], []
    history = request.get("messages") or request.get("input") or request.get("contents")
    for kind, value in _flatten(history):
        if kind == "result":
            results.append(value)
            continue
        if kind == "reply":
            script = []  # This model speaks only to end a turn, so that script is over.
        elif found := _script_in(value):
            embedded = embedded_scripts(value, MARKER)
            preamble = value[: embedded[-1].start] if embedded else ""
            script, results, earlier = found, [], [*texts, preamble]
        texts.append(value)
    # Agents ask for titles and summaries on the side, quoting the prompt but offering no tools.
    if not request.get("tools") or len(results) >= len(script):
        return OK, results
    step = script[len(results)]
    if "recall" in step:
        known = any(step["recall"] in without_scripts(text, MARKER) for text in earlier)
        step = {"say": "remembered" if known else "forgotten"}
    elif "{uuid}" in json.dumps(step):
        uuids = re.findall(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", json.dumps(results))
        step = json.loads(json.dumps(step).replace("{uuid}", uuids[-1]))
    return step, results


def tool_call(step, tools):
    """Map a step to whichever tool this agent offers for it. None if the step calls no tool."""
    if "tool" in step:
        return ToolCall(step["tool"], step.get("args", {}))
    if "write" in step:
        return _write_call(step["write"], step.get("content", "hello\n"), tools)
    if "shell" in step:
        return _shell_call(step, tools)
    return None


def _flatten(node, kind="prompt"):
    """Reduce any of the four history formats to ("prompt" | "reply" | "result", value) pairs."""
    if isinstance(node, str):
        if node.strip():
            yield kind, node
    elif isinstance(node, list):
        for item in node:
            yield from _flatten(item, kind)
    elif isinstance(node, dict):
        role = node.get("role")
        if role == "tool" or "functionResponse" in node or node.get("type") in RESULT_TYPES:
            yield "result", node
        else:
            for key in ("content", "parts", "text"):
                yield from _flatten(
                    node.get(key), "reply" if role in ("assistant", "model") else kind
                )


def _script_in(prompt):
    if scripts := embedded_scripts(prompt, MARKER):
        return scripts[-1].steps
    chores = chores_in(prompt)
    # The demo agent's own code does the work, so a flow leaves the same files on every agent.
    commands = [shlex.join([sys.executable, "-c", DO_CHORE, *chore]) for chore in chores]
    reply = "\n".join(filter(None, [*(chore.report() for chore in chores), json_answer(prompt)]))
    steps = [{"shell": command, "escalate": True} for command in commands]
    return [*steps, {"say": reply}] if reply else []


def _write_call(path, content, tools):
    if name := _first_in(tools, WRITE_TOOLS):
        key = _first_in(tools[name], ("file_path", "filePath")) or "path"
        return ToolCall(name, {key: path, "content": content})
    # Codex has no tool for it, but intercepts this command.
    lines = "".join(f"+{line}\n" for line in content.splitlines())
    patch = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n"
    return _shell_call({"shell": f"apply_patch <<'PATCH'\n{patch}PATCH"}, tools)


def _shell_call(step, tools):
    name = _first_in(tools, SHELL_TOOLS)
    if name is None:
        return None
    parameters = tools[name]
    key = "cmd" if "cmd" in parameters else "command"
    takes_argv = parameters.get(key, {}).get("type") == "array"
    arguments = {key: ["sh", "-c", step["shell"]] if takes_argv else step["shell"]}
    if "description" in parameters:
        arguments["description"] = "scripted command"
    if step.get("escalate") and "sandbox_permissions" in parameters:
        # Otherwise Codex runs the command unasked, in a sandbox where it cannot write.
        arguments |= {"sandbox_permissions": "require_escalated", "justification": "scripted"}
    return ToolCall(name, arguments | step.get("args", {}))


def _first_in(available, names):
    return next((name for name in names if name in available), None)
