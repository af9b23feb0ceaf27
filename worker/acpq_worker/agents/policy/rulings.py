"""Who may do what: a policy's rules in their order, and then the mode."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from acpq.config.policy_rules import PatternRule, pattern_rule
from acpq.wire.options import Action, Permissions, Policy
from acpq_worker.agents.permissions import KINDS, READING_KINDS, Deed, Ruling, first_word

if TYPE_CHECKING:
    from acpq_worker.agents.policy.matching import RequestMatcher


def rule_on(deed: Deed, permissions: Permissions, root: str = "/") -> Ruling:
    """Relative patterns start at `root`. A pattern on paths has symlinks resolved, which blocks."""
    if permissions.policy is None:
        return _by_mode(deed, permissions)
    check = PolicyCheck(deed, permissions.policy, root)
    ruling = check.ruling() or _by_mode(deed, permissions)
    if ruling.action == "approve" and (rule := check.undecidable_rule()):
        by = f"policy rule {rule!r}, which cannot be checked on this request"
        return Ruling("escalate", by, rule, is_policy=True, is_pattern=True)
    return ruling


def _by_mode(deed: Deed, permissions: Permissions) -> Ruling:
    by = f"--{permissions.mode}"
    if permissions.mode == "deny-all":
        return Ruling("deny", by)
    is_approved = permissions.mode == "approve-all" or deed.kind in READING_KINDS
    return Ruling("approve" if is_approved else "escalate", by)


class PolicyCheck:
    def __init__(self, deed: Deed, policy: Policy, root: str) -> None:
        self._deed = deed
        self._policy = policy
        self._root = root
        names = ("*", first_word(deed.title), deed.kind, deed.title, deed.tool, deed.given_kind)
        self._names = {name.strip().lower() for name in names} - {""}

    def ruling(self) -> Ruling | None:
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
            return Ruling(policy.default_action, "policy default", is_policy=True)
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

        return RequestMatcher(self._deed, self._root)

    def _by_name(self, action: Action, rules: Sequence[str], names: set[str]) -> Ruling | None:
        for rule in rules:
            if rule.strip().lower() in names:
                return Ruling(action, f"policy rule {rule!r}", rule, is_policy=True)
        return None

    def _by_pattern(self, action: Action, rules: Sequence[str]) -> Ruling | None:
        for rule in rules:
            pattern = pattern_rule(rule)
            if pattern is None and self._deed.command and _may_be_a_command(rule):
                pattern = PatternRule("execute", rule)  # The name `rm` also catches `ls; rm x`.
            if pattern and self._matcher.catches(pattern):
                return Ruling(action, f"policy rule {rule!r}", rule, True, is_pattern=True)
        return None

    def _approval(self) -> Ruling | None:
        deed, rules, names = self._deed, self._policy.auto_approve, set(self._names)
        written = {rule: rule for rule in rules}
        if deed.kind == "execute":
            # Approving searches must not approve a command that the agent calls a search.
            names -= KINDS - {"execute"}
        start = first_word(deed.title).lower()
        if start and deed.command.lstrip().lower().startswith(start):
            # The title is the command, and the name `git` must not approve `git log; rm -rf .`.
            names -= {start} - {deed.title.strip().lower(), deed.tool.lower(), "execute", "*"}
            program = deed.command.split()[0]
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
        return Ruling("approve", by, used[0], is_policy=True, is_pattern=True) if used else None


def _may_be_a_command(name: str) -> bool:
    return name.strip().lower() not in KINDS and "*" not in name
