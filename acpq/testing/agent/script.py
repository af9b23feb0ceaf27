"""Finds the script for a prompt: in the prompt itself, or in a file of rules."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from acpq.testing.agent.state import ExecutionCounts
from acpq.testing.agent.wire import INVALID_PARAMS, ErrorResponse, Json

Steps = list[Json | str] | str


class FoundScript(NamedTuple):
    steps: Steps
    start: int  # where in the prompt the script, or the rule's match, begins
    end: int


def embedded_scripts(text: str, marker: str = "SCRIPT") -> list[FoundScript]:
    """Every well-formed `MARKER<<[...]>>`. A script's own strings may hold `]>>` or a marker."""
    opening = f"{marker}<<["
    scripts: list[FoundScript] = []
    position = 0
    while (start := text.find(opening, position)) >= 0:
        position = start + len(opening)
        try:
            steps, end = json.JSONDecoder().raw_decode(text, position - 1)
        except ValueError:
            continue
        if text.startswith(">>", end):
            position = end + len(">>")
            scripts.append(FoundScript(steps, start, position))
    return scripts


def without_scripts(text: str, marker: str = "SCRIPT") -> str:
    for script in reversed(embedded_scripts(text, marker)):
        text = text[: script.start] + text[script.end :]
    return text


def find_script(prompt: str, rules_file: str | None, counts: ExecutionCounts) -> FoundScript | None:
    scripts = embedded_scripts(prompt)
    if "SCRIPT<<[" in prompt[scripts[-1].end if scripts else 0 :]:
        raise ErrorResponse(
            INVALID_PARAMS, "The prompt's last script is not a JSON list closed by >>"
        )
    if scripts:
        return scripts[-1]
    # Read for every turn, so that a test can change the rules under a warm process.
    for rule in json.loads(Path(rules_file).read_bytes()) if rules_file else []:
        if match := re.search(rule["match"], prompt):
            return FoundScript(_with_groups(_steps_of(rule, counts), match), *match.span())
    return None


def _steps_of(rule: Json, counts: ExecutionCounts) -> Any:
    if "replies" not in rule:
        return rule["steps"]
    played = counts.next(f"rule {json.dumps(rule, sort_keys=True)}")
    return rule["replies"][min(played, len(rule["replies"])) - 1]


def _with_groups(value: Any, match: re.Match[str]) -> Any:
    def group(placeholder: re.Match[str]) -> str:
        number = int(placeholder[1])
        return (match[number] or "") if number <= match.re.groups else placeholder[0]

    if isinstance(value, str):
        return re.sub(r"\{(\d+)\}", group, value)
    if isinstance(value, list):
        return [_with_groups(item, match) for item in value]
    if isinstance(value, dict):
        return {key: _with_groups(item, match) for key, item in value.items()}
    return value
