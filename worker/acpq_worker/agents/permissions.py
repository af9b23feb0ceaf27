"""What an agent's request is about, and the option that answers it. No I/O."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from types import MappingProxyType
from typing import NamedTuple

from acpq.acp.frames import Json, as_object, as_objects, dig
from acpq.config.agents import AgentSpec
from acpq.wire.options import PolicyAction
from acpq.wire.questions import PermissionAnswer

CANCELLED: Json = {"outcome": {"outcome": "cancelled"}}
READING_KINDS = ("read", "search")
EDITING_KINDS = ("edit", "delete", "move")

_KINDS_BY_WORD = {
    word: kind
    for kind, words in {
        "read": ("read", "cat"),
        "search": ("search", "find", "grep"),
        # Codex gives no kind to a sub-agent's request, and calls an edit "Editing files".
        "edit": ("write", "edit", "editing", "patch"),
        "delete": ("delete", "remove"),
        "move": ("move", "rename"),
        "execute": ("run", "execute", "bash"),
        "fetch": ("fetch", "http", "url"),
        "think": ("think",),
    }.items()
    for word in words
}
KINDS = {*_KINDS_BY_WORD.values(), "other"}
_PATH_ARGUMENTS = ("file_path", "filePath", "filepath", "notebook_path", "path")
_DIRECTORY_ARGUMENTS = ("workdir", "dir_path", "cwd")


class FileChange(NamedTuple):
    path: str
    old: str | None  # None for a new file
    new: str


class ToolRequest(NamedTuple):
    """Something that an agent wants to do."""

    title: str
    kind: str
    tool: str = ""
    paths: tuple[str, ...] = ()
    call_id: str | None = None
    given_kind: str = ""  # what the agent called a request that carries a command
    command: str = ""  # a line for a shell
    cwd: str = ""  # of the command, if the agent named one
    urls: tuple[str, ...] = ()
    changes: tuple[FileChange, ...] = ()
    arguments: Mapping[str, object] = MappingProxyType({})
    remarks: tuple[str, ...] = ()  # the agent's own words on the request


class PermissionDecision(NamedTuple):
    action: PolicyAction
    by: str
    rule: str | None = None
    is_policy: bool = False
    is_pattern: bool = False  # it rests on the request's command, paths or URLs
    is_restriction: bool = False  # the role's own, so the refusal is no reason to fail the turn


def tool_request_of(tool_call: Json) -> ToolRequest:
    title = str(tool_call.get("title") or "a tool")
    kind = str(tool_call.get("kind") or _KINDS_BY_WORD.get(first_word(title).lower(), "other"))
    arguments, content = as_object(tool_call.get("rawInput")), as_objects(tool_call.get("content"))
    tool = arguments.get("name") or arguments.get("tool") or arguments.get("toolName") or ""
    changes = tuple(
        FileChange(
            str(part.get("path")), _optional(part.get("oldText")), str(part.get("newText") or "")
        )
        for part in content
        if part.get("type") == "diff"
    )
    paths = [
        str(place["path"]) for place in as_objects(tool_call.get("locations")) if "path" in place
    ]
    paths = [*paths, *(change.path for change in changes)] or _strings(arguments, _PATH_ARGUMENTS)
    paths += [
        path
        for file in as_objects(arguments.get("files"))
        for path in _strings(file, ("filePath", "movePath"))
    ]
    urls = _strings(arguments, ("url",))
    if kind == "fetch" and not urls:  # Gemini has them only in its title, which ends in a quote.
        urls = [url.removesuffix('"') for url in re.findall(r"\w+://\S+", title)]
    remarks = [dig(part, "content", "text") for part in content]
    command = _command_of(tool_call, title)
    return ToolRequest(
        title,
        # Agents guess a command's kind from its first word: Codex calls `find . -delete` a search.
        "execute" if command else kind,
        str(tool),
        tuple(dict.fromkeys(paths)),
        str(tool_call.get("toolCallId")),
        given_kind=kind if command else "",
        command=command,
        cwd=next(iter(_strings(arguments, _DIRECTORY_ARGUMENTS)), ""),
        urls=tuple(urls),
        changes=changes,
        arguments=arguments,
        remarks=tuple(remark for remark in remarks if remark and isinstance(remark, str)),
    )


def _command_of(tool_call: Json, title: str) -> str:
    arguments = as_object(tool_call.get("rawInput"))
    if not arguments and tool_call.get("kind") == "execute" and tool_call.get("title"):
        return title  # Gemini sends no arguments, and its title is the whole command.
    command = arguments.get("command") or ""
    if isinstance(command, list):
        return shlex.join(map(str, command))
    # Codex leaves a line that has both kinds of quotes quoted as one word. Its title is the line.
    if isinstance(command, str) and command.startswith(("'", '"')):
        with suppress(ValueError):
            if shlex.split(command) == [title]:
                return title
    return str(command)


def _strings(arguments: Json, names: tuple[str, ...]) -> list[str]:
    return [value for name in names if (value := arguments.get(name)) and isinstance(value, str)]


def _optional(text: object) -> str | None:
    return None if text is None else str(text)


def approval(params: Json) -> Json | None:
    """The reply that picks an allowing option, or None if the agent offers none."""
    return _select(params, ("allow_once", "allow_always"), ())


def chosen(params: Json, verdict: PermissionAnswer) -> Json | None:
    """The option that a person picked, if it was offered and means what they decided."""
    options = [o for o in as_objects(params.get("options")) if o.get("optionId") == verdict.option]
    word = "allow" if verdict.allowed else "reject"
    return _select({"options": options}, (f"{word}_once", f"{word}_always"), ())


def refusal(params: Json, spec: AgentSpec) -> Json:
    return _select(params, ("reject_once", "reject_always"), spec.gentle_rejections) or CANCELLED


def escalation(params: Json, tool_call: Json, decision: PermissionDecision) -> Json:
    """The `_meta` that acpx puts on a refusal when there was no person to ask."""
    tool_request = tool_request_of(tool_call)
    fields = {
        "type": "permission_escalation",
        "sessionId": params.get("sessionId"),
        "toolCallId": tool_call.get("toolCallId"),
        "toolName": tool_request.tool or first_word(tool_request.title),
        "toolTitle": tool_request.title,
        "toolKind": tool_request.kind,
        "toolInput": tool_call.get("rawInput"),
        "action": "escalate",
        "matchedRule": decision.rule,
        "message": f"Permission escalation required for {tool_request.title}",
        "timestamp": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
    }
    known = {name: value for name, value in fields.items() if value is not None}
    return {"acpx": {"permissionEscalation": known}}


def _select(params: Json, kinds: tuple[str, ...], preferred: tuple[str, ...]) -> Json | None:
    options = [o for o in as_objects(params.get("options")) if isinstance(o.get("optionId"), str)]
    for kind in kinds:
        if ids := [option["optionId"] for option in options if option.get("kind") == kind]:
            chosen = next((each for each in ids if each in preferred), ids[0])
            return {"outcome": {"outcome": "selected", "optionId": chosen}}
    return None


def first_word(title: str) -> str:
    return re.split(r"[\s:]", title.strip(), maxsplit=1)[0]
