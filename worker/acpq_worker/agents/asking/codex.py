"""Codex asks in its read-only mode, but not about web searches or what its rules files allow."""

import ast
import json
import re
from pathlib import Path

from acpq_worker.agents.asking.changes import (
    LaunchChanges,
    PlainLaunch,
    cannot_ask,
    parse_settings,
    read_text,
    user_home,
)

_CONFIG = "CODEX_CONFIG"
# Starlark cannot redefine a built-in function and still call it, so the file's calls are renamed.
_DROP_ALLOWING_RULES = """\
def restricting_rule(pattern, decision = "allow", **rest):
    if decision != "allow":
        prefix_rule(pattern = pattern, decision = decision, **rest)

"""


def launch_changes(plain: PlainLaunch) -> LaunchChanges:
    config_dir = Path(plain.variables.get("CODEX_HOME") or user_home(plain.variables) / ".codex")
    users_files = _allowing_files(config_dir)
    for folder in _project_folders(plain.cwd):
        # A copy in place of a project's file would look to git like a change by the agent.
        for path in _allowing_files(folder).keys() - users_files.keys():
            raise cannot_ask(
                f"Codex runs the commands that {path} allows without asking; "
                "remove those rules, or use --approve-all"
            )
    substitutes = tuple(
        (path, plain.write_file(_without_allowing_rules(rules), ".rules"))
        for path, rules in users_files.items()
    )
    # The model's provider does the searching, so Codex cannot ask about it.
    config = parse_settings(plain.variables.get(_CONFIG, ""), _CONFIG) | {"web_search": "disabled"}
    return LaunchChanges(variables={_CONFIG: json.dumps(config)}, substitutes=substitutes)


def _project_folders(cwd: Path) -> list[Path]:
    """Codex reads a project's rules from the repository's root down to the working directory."""
    above = [cwd, *cwd.parents]
    depth = next((n for n, directory in enumerate(above) if (directory / ".git").exists()), 0)
    return [directory / ".codex" for directory in above[: depth + 1]]


def _allowing_files(folder: Path) -> dict[Path, str]:
    texts = {path.resolve(): read_text(path) for path in sorted(folder.glob("rules/*.rules"))}
    return {path: text for path, text in texts.items() if _allows_commands(text)}


def _without_allowing_rules(rules: str) -> str:
    return _DROP_ALLOWING_RULES + re.sub(r"\bprefix_rule\b", "restricting_rule", rules)


def _allows_commands(rules: str) -> bool:
    """Rules are Starlark, which has Python's syntax. A rule without a decision allows."""
    try:
        calls = [node for node in ast.walk(ast.parse(rules)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError):
        return True
    strict = {"decision='forbidden'", "decision='prompt'"}
    return any(
        ast.unparse(call.func) == "prefix_rule"
        and strict.isdisjoint(map(ast.unparse, call.keywords))
        for call in calls
    )
