"""Who may do what: the mode, the policy, and the option that says so. No I/O."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from acpq.acp.frames import Json, as_object, as_objects
from acpq.agents import Row
from acpq.wire.options import Action, Permissions
from acpq.wire.presence import Verdict

CANCELLED: Json = {"outcome": {"outcome": "cancelled"}}
READING_KINDS = ("read", "search")

_KINDS_BY_WORD = {
    word: kind
    for kind, words in {
        "read": ("read", "cat"),
        "search": ("search", "find", "grep"),
        "edit": ("write", "edit", "patch"),
        "delete": ("delete", "remove"),
        "move": ("move", "rename"),
        "execute": ("run", "execute", "bash"),
        "fetch": ("fetch", "http", "url"),
        "think": ("think",),
    }.items()
    for word in words
}
_OTHER_THAN_COMMANDS = {*_KINDS_BY_WORD.values(), "other"} - {"execute"}


class Deed(NamedTuple):
    """Something that an agent wants to do."""

    title: str
    kind: str
    tool: str = ""
    paths: tuple[str, ...] = ()
    preview: str = ""
    call_id: str | None = None
    given_kind: str = ""  # what the agent called a request that carries a command


class Ruling(NamedTuple):
    action: Action
    by: str
    rule: str | None = None
    is_policy: bool = False


def deed_of(tool_call: Json) -> Deed:
    title = str(tool_call.get("title") or "a tool")
    kind = tool_call.get("kind") or _KINDS_BY_WORD.get(_first_word(title).lower(), "other")
    arguments = as_object(tool_call.get("rawInput"))
    tool = arguments.get("name") or arguments.get("tool") or arguments.get("toolName") or ""
    diffs = [part for part in as_objects(tool_call.get("content")) if part.get("type") == "diff"]
    places = [*as_objects(tool_call.get("locations")), *diffs]
    paths = tuple(dict.fromkeys(str(place["path"]) for place in places if "path" in place))
    command = arguments.get("command") or ""
    command = " ".join(map(str, command)) if isinstance(command, list) else command
    preview = diffs[0].get("newText") if diffs else command or arguments.get("content")
    call_id = str(tool_call.get("toolCallId"))
    deed = Deed(title, str(kind), str(tool), paths, str(preview or ""), call_id)
    # Agents guess a command's kind from its first word: Codex calls `find . -delete` a search.
    return deed._replace(kind="execute", given_kind=deed.kind) if command else deed


def rule_on(deed: Deed, permissions: Permissions) -> Ruling:
    if policy := permissions.policy:
        words = ("*", _first_word(deed.title), deed.kind, deed.title, deed.tool, deed.given_kind)
        names = {word.strip().lower() for word in words}
        # Approving searches must not approve a command that the agent calls a search.
        misleading = _OTHER_THAN_COMMANDS if deed.kind == "execute" else set()
        lists: list[tuple[Action, tuple[str, ...]]] = [
            ("deny", policy.auto_deny),
            ("approve", policy.auto_approve),
            ("escalate", policy.escalate),
        ]
        for action, rules in lists:
            matching = names - misleading if action == "approve" else names
            for rule in rules:
                if rule.strip().lower() in matching - {""}:
                    return Ruling(action, f"policy rule {rule!r}", rule, is_policy=True)
        if policy.default_action:
            return Ruling(policy.default_action, "policy default", is_policy=True)
    by = f"--{permissions.mode}"
    if permissions.mode == "deny-all":
        return Ruling("deny", by)
    is_approved = permissions.mode == "approve-all" or deed.kind in READING_KINDS
    return Ruling("approve" if is_approved else "escalate", by)


def approval(params: Json) -> Json | None:
    """None if no option allows."""
    return _select(params, ("allow_once", "allow_always"), ())


def chosen(params: Json, verdict: Verdict) -> Json | None:
    """The option that a person picked, if it was offered and means what they decided."""
    options = [o for o in as_objects(params.get("options")) if o.get("optionId") == verdict.option]
    word = "allow" if verdict.allowed else "reject"
    return _select({"options": options}, (f"{word}_once", f"{word}_always"), ())


def refusal(params: Json, row: Row) -> Json:
    return _select(params, ("reject_once", "reject_always"), row.gentle_rejections) or CANCELLED


def escalation(params: Json, tool_call: Json, ruling: Ruling) -> Json:
    """The `_meta` of a refusal that only a person could have turned, in acpx's shape."""
    deed = deed_of(tool_call)
    fields = {
        "type": "permission_escalation",
        "sessionId": params.get("sessionId"),
        "toolCallId": tool_call.get("toolCallId"),
        "toolName": deed.tool or _first_word(deed.title),
        "toolTitle": deed.title,
        "toolKind": deed.kind,
        "toolInput": tool_call.get("rawInput"),
        "action": "escalate",
        "matchedRule": ruling.rule,
        "message": f"Permission escalation required for {deed.title}",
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


def _first_word(title: str) -> str:
    return re.split(r"[\s:]", title.strip(), maxsplit=1)[0]
