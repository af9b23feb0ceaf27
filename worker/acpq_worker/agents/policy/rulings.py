"""Who may do what: a policy's rules in their order, and then the mode."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from acpq.config.policy_rules import PatternRule, pattern_rule
from acpq.wire.options import PermissionOptions, Policy, PolicyAction
from acpq_worker.agents.permissions import (
    KINDS,
    READING_KINDS,
    PermissionDecision,
    ToolRequest,
    first_word,
)

if TYPE_CHECKING:
    from acpq_worker.agents.policy.matching import RequestMatcher


def rule_on(
    tool_request: ToolRequest, permissions: PermissionOptions, root: str = "/"
) -> PermissionDecision:
    """Relative patterns start at `root`. A pattern on paths has symlinks resolved, which blocks."""
    if permissions.policy is None:
        return _by_mode(tool_request, permissions)
    check = PolicyCheck(tool_request, permissions.policy, root)
    ruling = check.ruling() or _by_mode(tool_request, permissions)
    if ruling.action == "approve" and (rule := check.undecidable_rule()):
        by = f"policy rule {rule!r}, which cannot be checked on this request"
        return PermissionDecision("escalate", by, rule, is_policy=True, is_pattern=True)
    return ruling


def _by_mode(tool_request: ToolRequest, permissions: PermissionOptions) -> PermissionDecision:
    by = f"--{permissions.mode}"
    if permissions.mode == "deny-all":
        return PermissionDecision("deny", by)
    is_approved = permissions.mode == "approve-all" or tool_request.kind in READING_KINDS
    return PermissionDecision("approve" if is_approved else "escalate", by)


class PolicyCheck:
    def __init__(self, tool_request: ToolRequest, policy: Policy, root: str) -> None:
        self._tool_request = tool_request
        self._policy = policy
        self._root = root
        names = (
            "*",
            first_word(tool_request.title),
            tool_request.kind,
            tool_request.title,
            tool_request.tool,
            tool_request.given_kind,
        )
        self._names = {name.strip().lower() for name in names} - {""}

    def ruling(self) -> PermissionDecision | None:
        policy = self._policy
        # A pattern in `escalate` is an exception to `autoApprove`, and a name there is the rest.
        patterns = [rule for rule in policy.escalate if pattern_rule(rule)]
        ruling = (
            self._by_name("deny", policy.auto_deny, self._names)
            or self._by_pattern("deny", policy.auto_deny)
            or self._by_pattern("escalate", patterns)
            or self._approval()
            or self._by_name("escalate", policy.escalate, self._names)
            or self._by_pattern("escalate", [r for r in policy.escalate if r not in patterns])
        )
        if ruling is None and policy.default_action:
            return PermissionDecision(policy.default_action, "policy default", is_policy=True)
        return ruling

    def undecidable_rule(self) -> str | None:
        """A restricting pattern that the request might match, as `$tool -rf .` might `rm *`."""
        for rule in (*self._policy.auto_deny, *self._policy.escalate):
            if (pattern := pattern_rule(rule)) and self._matcher.may_catch(pattern):
                return rule
        return None

    @cached_property
    def _matcher(self) -> "RequestMatcher":
        # The parser and the glob library are loaded only by a run that needs them.
        from acpq_worker.agents.policy.matching import RequestMatcher

        return RequestMatcher(self._tool_request, self._root)

    def _by_name(
        self, action: PolicyAction, rules: Sequence[str], names: set[str]
    ) -> PermissionDecision | None:
        for rule in rules:
            if rule.strip().lower() in names:
                return PermissionDecision(action, f"policy rule {rule!r}", rule, is_policy=True)
        return None

    def _by_pattern(self, action: PolicyAction, rules: Sequence[str]) -> PermissionDecision | None:
        for rule in rules:
            pattern = pattern_rule(rule)
            if pattern is None and self._tool_request.command and _may_be_a_command(rule):
                pattern = PatternRule("execute", rule)  # The name `rm` also catches `ls; rm x`.
            if pattern and self._matcher.catches(pattern):
                return PermissionDecision(
                    action, f"policy rule {rule!r}", rule, True, is_pattern=True
                )
        return None

    def _approval(self) -> PermissionDecision | None:
        tool_request, rules, names = self._tool_request, self._policy.auto_approve, set(self._names)
        written = {rule: rule for rule in rules}
        if tool_request.kind == "execute":
            # Approving searches must not approve a command that the agent calls a search.
            names -= KINDS - {"execute"}
        start = first_word(tool_request.title).lower()
        if start and tool_request.command.lstrip().lower().startswith(start):
            # The title is the command, and the name `git` must not approve `git log; rm -rf .`.
            names -= {start} - {
                tool_request.title.strip().lower(),
                tool_request.tool.lower(),
                "execute",
                "*",
            }
            program = tool_request.command.split()[0]
            for rule in filter(_may_be_a_command, rules):
                if re.fullmatch(r"[\w./+-]+", name := rule.strip()):
                    is_program = name.lower() == program.lower().removesuffix(":")
                    written[f"execute:{program if is_program else name} *"] = rule
        if ruling := self._by_name("approve", rules, names):
            return ruling
        if not any(map(pattern_rule, written)):
            return None
        used = [written[rule] for rule in self._matcher.approving_rules(list(written))]
        by = f"policy rule{'s' * (len(used) > 1)} {', '.join(map(repr, used))}"
        return (
            PermissionDecision("approve", by, used[0], is_policy=True, is_pattern=True)
            if used
            else None
        )


def _may_be_a_command(name: str) -> bool:
    return name.strip().lower() not in KINDS and "*" not in name
