"""Codex asks in its read-only mode, but not about web searches or what its rules files allow."""

import ast
import json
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


def launch_changes(plain: PlainLaunch) -> LaunchChanges:
    for path in _rules_files(plain):
        if _allows_commands(read_text(path)):
            raise cannot_ask(
                f"Codex runs the commands that {path} allows without asking; "
                "remove those rules, or use --approve-all"
            )
    # The model's provider does the searching, so Codex cannot ask about it.
    config = parse_settings(plain.variables.get(_CONFIG, ""), _CONFIG) | {"web_search": "disabled"}
    return LaunchChanges(variables={_CONFIG: json.dumps(config)})


def _rules_files(plain: PlainLaunch) -> list[Path]:
    own = Path(plain.variables.get("CODEX_HOME") or user_home(plain.variables) / ".codex")
    # Codex reads a project's rules from the repository's root down to the working directory.
    above = [plain.cwd, *plain.cwd.parents]
    depth = next((n for n, directory in enumerate(above) if (directory / ".git").exists()), 0)
    folders = [own, *(directory / ".codex" for directory in above[: depth + 1])]
    return sorted({path.resolve() for folder in folders for path in folder.glob("rules/*.rules")})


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
