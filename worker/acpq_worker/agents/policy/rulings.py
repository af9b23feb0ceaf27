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
    request: ToolRequest, permissions: PermissionOptions, root: str = "/"
) -> PermissionDecision:
    """Relative patterns start at `root`. Path patterns resolve symlinks, so this can block."""
    if permissions.policy is None:
        return _by_mode(request, permissions)
    check = PolicyCheck(request, permissions.policy, root)
    decision = check.decision() or _by_mode(request, permissions)
    if decision.action == "approve" and (rule := check.undecidable_rule()):
        reason = f"policy rule {rule!r}, which cannot be checked on this request"
        return PermissionDecision("escalate", reason, rule, is_policy=True, is_pattern=True)
    return decision


def _by_mode(request: ToolRequest, permissions: PermissionOptions) -> PermissionDecision:
    reason = f"--{permissions.mode}"
    if permissions.mode == "deny-all":
        return PermissionDecision("deny", reason)
    is_approved = permissions.mode == "approve-all" or request.kind in READING_KINDS
    return PermissionDecision("approve" if is_approved else "escalate", reason)


class PolicyCheck:
    def __init__(self, request: ToolRequest, policy: Policy, root: str) -> None:
        self._request = request
        self._policy = policy
        self._root = root
        names = (
            "*",
            first_word(request.title),
            request.kind,
            request.title,
            request.tool,
            request.given_kind,
        )
        self._names = {name.strip().lower() for name in names} - {""}

    def decision(self) -> PermissionDecision | None:
        policy = self._policy
        # A pattern in `escalate` outranks `autoApprove`, but a bare name in `escalate` does not.
        patterns = [rule for rule in policy.escalate if pattern_rule(rule)]
        decision = (
            self._by_name("deny", policy.auto_deny, self._names)
            or self._by_pattern("deny", policy.auto_deny)
            or self._by_pattern("escalate", patterns)
            or self._approval()
            or self._by_name("escalate", policy.escalate, self._names)
            or self._by_pattern("escalate", [r for r in policy.escalate if r not in patterns])
        )
        if decision is None and policy.default_action:
            return PermissionDecision(policy.default_action, "policy default", is_policy=True)
        return decision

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

        return RequestMatcher(self._request, self._root)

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
            if pattern is None and self._request.command and _may_be_a_command(rule):
                pattern = PatternRule("execute", rule)  # The name `rm` also catches `ls; rm x`.
            if pattern and self._matcher.catches(pattern):
                return PermissionDecision(
                    action, f"policy rule {rule!r}", rule, True, is_pattern=True
                )
        return None

    def _approval(self) -> PermissionDecision | None:
        request, rules, names = self._request, self._policy.auto_approve, set(self._names)
        as_written = {rule: rule for rule in rules}
        if request.kind == "execute":
            # Approving searches must not approve a command that the agent calls a search.
            names -= KINDS - {"execute"}
        start = first_word(request.title).lower()
        if start and request.command.lstrip().lower().startswith(start):
            # The title is the command, and the name `git` must not approve `git log; rm -rf .`.
            names -= {start} - {
                request.title.strip().lower(),
                request.tool.lower(),
                "execute",
                "*",
            }
            program = request.command.split()[0]
            for rule in filter(_may_be_a_command, rules):
                if re.fullmatch(r"[\w./+-]+", name := rule.strip()):
                    is_program = name.lower() == program.lower().removesuffix(":")
                    as_written[f"execute:{program if is_program else name} *"] = rule
        if decision := self._by_name("approve", rules, names):
            return decision
        if not any(map(pattern_rule, as_written)):
            return None
        used = [as_written[rule] for rule in self._matcher.approving_rules(list(as_written))]
        reason = f"policy rule{'s' * (len(used) > 1)} {', '.join(map(repr, used))}"
        return (
            PermissionDecision("approve", reason, used[0], is_policy=True, is_pattern=True)
            if used
            else None
        )


def _may_be_a_command(name: str) -> bool:
    return name.strip().lower() not in KINDS and "*" not in name
