"""Gemini takes a policy file that outranks the user's policies and settings.

A rule that asks would also outrank the user's denials. The file therefore repeats the user's
rules in Gemini's order, with `ask_user` in place of `allow`, and asks about whatever is left.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from acpq.acp.frames import Json, as_objects, dig
from acpq_worker.agents.asking.changes import (
    LaunchChanges,
    PlainLaunch,
    as_strings,
    cannot_ask,
    read_settings,
    read_text,
    user_home,
)

_SHELL = "run_shell_command"
_TOOLS = ("write_file", "replace", _SHELL, "web_fetch", "google_web_search")
_READING_TOOLS = ("read_file", "read_many_files", "grep_search")
# Plan mode is left out, because it denies these tools.
_ACTING_MODES = ["default", "autoEdit", "yolo"]
# The priorities that Gemini gives to `tools.*` in the settings, among the user's rules.
_SETTINGS_PRIORITIES = {"exclude": 400, "allowed": 300, "core": 250}
_HIGHEST_PRIORITY = 999
# A sub-agent's question never reaches the client, and the turn would hang.
_NO_SUB_AGENTS = {"toolName": "invoke_agent", "decision": "deny", "priority": _HIGHEST_PRIORITY}
_TOOL_AND_PREFIX = re.compile(r"([\w-]+)(?:\((.*)\))?", re.DOTALL)


def launch_changes(plain: PlainLaunch) -> LaunchChanges:
    import tomlkit

    home = user_home(plain.variables)
    config_dir = Path(plain.variables.get("GEMINI_CLI_HOME") or home, ".gemini")
    settings = [
        read_settings(each / "settings.json") for each in (config_dir, plain.cwd / ".gemini")
    ]

    def policy_paths(flag: str, key: str) -> list[Path]:
        names = _flag_values(plain.argv, flag)
        names = names or [name for each in settings for name in as_strings(each.get(key))]
        return [home / name[2:] if name.startswith("~/") else plain.cwd / name for name in names]

    admin_paths = policy_paths("--admin-policy", "adminPolicyPaths")
    user_paths = policy_paths("--policy", "policyPaths") or [config_dir / "policies"]
    user_rules = [*_rules_in(user_paths), *(r for each in settings for r in _rules_from(each))]
    # With a pattern, the rule also covers the commands that Gemini takes to be safe.
    rest = {"toolName": "*", "decision": "allow", "argsPattern": ".", "modes": _ACTING_MODES}
    ordered = [*_by_priority(_rules_in(admin_paths)), *_by_priority(user_rules), rest]
    tools = _TOOLS + _READING_TOOLS if plain.asks_reads else _TOOLS
    rules = [*filter(None, (_asking_rule(rule, tools) for rule in ordered)), _NO_SUB_AGENTS]
    policy = plain.write_file(tomlkit.dumps({"rule": rules}), ".toml")
    if "," in str(policy):
        raise cannot_ask(f"Gemini cannot load {policy}; use an ACPQ_HOME without a comma")
    # Gemini ignores --admin-policy on a machine with system policies, and then --policy holds.
    # Each flag replaces the paths in the settings, so those are named again.
    flags = {"--admin-policy": [policy, *admin_paths], "--policy": [policy, *user_paths]}
    return LaunchChanges(tuple(f"{flag}={p}" for flag, paths in flags.items() for p in paths))


def _flag_values(argv: tuple[str, ...], flag: str) -> list[str]:
    words = [part for word in argv for part in word.split("=", 1)]
    return [name for key, value in pairwise(words) if key == flag for name in value.split(",")]


def _rules_in(paths: list[Path]) -> list[Json]:
    from acpq.util.tomltext import from_toml

    files = [
        f for path in paths for f in (sorted(path.glob("*.toml")) if path.is_dir() else [path])
    ]
    return [r for f in files for r in as_objects(from_toml(read_text(f), str(f)).get("rule"))]


def _rules_from(settings: Json) -> Iterator[Json]:
    """The rules that Gemini makes of `tools.exclude`, `tools.allowed` and `tools.core`."""
    for key, priority in _SETTINGS_PRIORITIES.items():
        entries = dig(settings, "tools", key)
        decision = "deny" if key == "exclude" else "allow"
        for found in filter(None, map(_TOOL_AND_PREFIX.fullmatch, as_strings(entries))):
            tool = _SHELL if found[1] == "ShellTool" else found[1]
            rule = {"toolName": tool, "decision": decision, "priority": priority}
            if tool != _SHELL or not found[2]:
                yield rule
                continue
            yield rule | {"commandPrefix": found[2]}
            if key == "allowed":  # Naming some commands denies the others.
                yield rule | {"decision": "deny", "priority": priority - 10}
        if key == "core" and entries is not None:
            yield {"toolName": "*", "decision": "deny", "priority": priority - 10}


def _by_priority(rules: list[Json]) -> list[Json]:
    return sorted(rules, key=lambda r: -p if isinstance(p := r.get("priority"), int) else 0)


def _asking_rule(rule: Json, must_ask: tuple[str, ...]) -> Json | None:
    """The rule, cut down to the tools that must ask. Among equal priorities the first rule wins."""
    names = as_strings(rule.get("toolName"))
    tools = [tool for tool in must_ask if tool in names or "*" in names]
    if not tools or "mcpName" in rule:
        return None
    return rule | {
        "toolName": tools[0] if len(tools) == 1 else tools,
        "decision": "deny" if rule.get("decision") == "deny" else "ask_user",
        "priority": _HIGHEST_PRIORITY,
    }
