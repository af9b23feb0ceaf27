"""How a policy's rules are written, and which rules could never match a request."""

import re
import shlex
from typing import NamedTuple

from acpq.errors import UsageError
from acpq.wire.options import Policy

PATTERN_KINDS = ("execute", "edit", "read", "fetch")

# What people write for those kinds, often after the names of an agent's tools.
_MISTAKEN_KINDS = {
    word: kind
    for kind, words in {
        "execute": ("exec", "run", "bash", "sh", "shell", "command", "cmd", "terminal"),
        "edit": ("write", "delete", "remove", "move", "patch"),
        "read": ("search", "grep", "glob"),
        "fetch": ("webfetch", "web", "url"),
    }.items()
    for word in (kind, *words)
}
_URL_PATTERN = re.compile(
    r"(?P<scheme>https?|\*)://(?P<host>\*|(\*\.)?[\w-]+(\.[\w-]+)*\.?|\[[0-9a-f:]+\])"
    r"(:(?P<port>\d{1,5}|\*))?(?P<path>/[^\s#]*)?",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""")


class PatternRule(NamedTuple):
    """A rule of the form `KIND:PATTERN`."""

    kind: str
    pattern: str


class UrlPattern(NamedTuple):
    scheme: str
    host: str
    port: str | None
    path: str


def pattern_rule(rule: str) -> PatternRule | None:
    """None for a rule that is a plain name."""
    kind, colon, pattern = rule.partition(":")
    kind = kind.strip().lower()
    return PatternRule(kind, pattern.strip()) if colon and kind in PATTERN_KINDS else None


def url_pattern(pattern: str) -> UrlPattern | None:
    """None if the pattern is no URL. Without a path, it stands for the whole site."""
    if pattern == "*":
        return UrlPattern("*", "*", "*", "/*")
    if (found := _URL_PATTERN.fullmatch(pattern)) is None:
        return None
    host = found["host"].lower().strip("[]").removesuffix(".")
    return UrlPattern(found["scheme"].lower(), host, found["port"], found["path"] or "/*")


def check_policy(policy: Policy) -> None:
    """Refuse a rule that can match nothing, since its author relies on it.

    Only new policies are checked. A stored policy must always load.
    """
    for rule in (*policy.auto_deny, *policy.auto_approve, *policy.escalate):
        parsed = pattern_rule(rule)
        if problem := _pattern_problem(parsed) if parsed else _name_problem(rule.strip()):
            raise UsageError(f"the policy's rule {rule!r} can match nothing: {problem}")
    denied = {rule.strip().lower() for rule in policy.auto_deny}
    for rule in (*policy.auto_approve, *policy.escalate):
        if (parsed := pattern_rule(rule)) and (wider := denied & {"*", parsed.kind}):
            raise UsageError(
                f"the policy's rule {rule!r} can match nothing: {min(wider)!r} in autoDeny comes "
                'first; to refuse all the rest, use "defaultAction": "deny"'
            )


def _name_problem(name: str) -> str | None:
    if not name:
        return "it is empty; remove it"
    # "Bash: git push" can be a title, and `Bash(git push)` and `bash:git push` are not.
    found = re.fullmatch(r"(\w+)(?:\((.*)\)|:(\S.*))", name)
    if found and (kind := _MISTAKEN_KINDS.get(found[1].lower())):
        pattern = (found[2] or found[3] or "*").replace(":*", "*")
        return f"a pattern is written KIND:PATTERN; use '{kind}:{pattern}'"
    if "*" in name and name != "*":
        example = f"execute:{name}" if re.fullmatch(r"[\w-]+ .*", name) else "edit:src/**"
        kinds = ", ".join(PATTERN_KINDS)
        return f"a pattern starts with its kind ({kinds}); write it like {example!r}"
    return None


def _pattern_problem(rule: PatternRule) -> str | None:
    kind, pattern = rule
    if not pattern:
        return f"its pattern is empty; for all such requests, use {kind!r}"
    if "\0" in pattern:
        return "it holds a NUL character; remove that"
    if pattern.startswith("!"):
        return "a pattern cannot be negated; put the exception in autoDeny or escalate"
    if kind == "execute":
        return _command_problem(pattern)
    if kind == "fetch" and url_pattern(pattern) is None:
        return "it is no URL; write it like 'fetch:https://*.example.org/docs/*'"
    if kind != "fetch" and re.match(r"\$\{?[A-Z_]+\}?/|\w+://", pattern):
        return "it is no path; start it with ~/ or /, or make it relative to the run's directory"
    return None


def _command_problem(pattern: str) -> str | None:
    try:
        words = shlex.split(pattern)
    except ValueError:
        return "a quote or an escape is not closed; close it"
    if not any(words):
        return "it names no program; name one"
    if found := re.search(r"[;&|<>()`\n]", _QUOTED.sub("", pattern)):
        return (
            f"each command of a line is matched by itself, without its {found[0]!r}; write a rule "
            "for each command, and an edit: or read: rule for a redirection"
        )
    return None
