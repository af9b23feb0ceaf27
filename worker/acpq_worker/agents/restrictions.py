"""Holding an agent's requests and tool calls to what its role may do."""

import os
from pathlib import Path

from acpq.presets.engine.tool_rules import rules_for
from acpq.presets.tool.files import TOOL
from acpq.wire.options import Policy
from acpq_worker.agents.permissions import EDITING_KINDS, PermissionDecision, ToolRequest
from acpq_worker.agents.policy.commands import parse_unwrapped
from acpq_worker.agents.policy.rulings import PolicyCheck
from acpq_worker.jobs.restrictions import TurnRestrictions

_TOOL_VARIABLES = ("$AUTOLOOP_BIN", "${AUTOLOOP_BIN}")
# acpq's plugin for OpenCode puts this before some commands.
_HARMLESS = ("true",)


def restricted_decision(
    request: ToolRequest, restrictions: TurnRestrictions, root: str
) -> PermissionDecision | None:
    """None leaves the request to the run's own permissions. Resolves links, so this can block."""
    if _is_for_own_directory(request, restrictions.own_directory, root):
        is_approved = restrictions.approves_own_directory
        return PermissionDecision("approve", "the role loop") if is_approved else None
    if restrictions.read_only_root and request.kind in EDITING_KINDS:
        return _refusal("read_only")
    for tool in restrictions.tools:
        check = PolicyCheck(request, Policy(auto_deny=rules_for(tool)), root)
        if check.decision() or check.undecidable_rule():
            return _refusal(f"disallowed tool {tool}")
    return None


def tool_used_unasked(call: ToolRequest, restrictions: TurnRestrictions, root: str) -> str | None:
    """The disallowed tool that a completed call has used, if the agent did not ask about it."""
    if call.call_id in restrictions.asked_calls or not restrictions.tools:
        return None
    if _is_for_own_directory(call, restrictions.own_directory, root):
        return None
    for tool in restrictions.tools:
        if PolicyCheck(call, Policy(auto_deny=rules_for(tool)), root).decision():
            return tool
    return None


def _refusal(rule: str) -> PermissionDecision:
    return PermissionDecision("deny", f"the role's {rule}", rule, is_restriction=True)


def _is_for_own_directory(request: ToolRequest, directory: Path, root: str) -> bool:
    def resolved(path: str | Path) -> Path:
        return Path(os.path.realpath(os.path.join(root, path)))

    if not request.command:
        paths = request.paths if request.kind in EDITING_KINDS else ()
        # The tool itself is left out, or a role without a shell could write its commands there.
        return bool(paths) and all(
            resolved(directory) in path.parents and path != resolved(directory / TOOL)
            for path in map(resolved, paths)
        )
    script = parse_unwrapped(request.command)
    programs = [each.words[0].text if each.words else "" for each in script.commands]
    programs = [program for program in programs if program not in _HARMLESS]
    return (
        script.is_understood
        and script.is_plain
        and not any(command.assignments for command in script.commands)
        and all(target.text == os.devnull for _, target in script.redirections)
        and bool(programs)
        and all(
            program in _TOOL_VARIABLES or resolved(program) == resolved(directory / TOOL)
            for program in programs
        )
    )
