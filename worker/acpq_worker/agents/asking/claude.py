"""Claude takes settings when a session is opened. Its `ask` rules beat any `allow` rule."""

import re
from collections.abc import Mapping
from pathlib import Path

from acpq.acp.frames import Json, dig
from acpq.config.agents import AgentSpec
from acpq_worker.agents.asking.changes import ASK_READS, as_strings, read_settings, user_home
from acpq_worker.jobs.restrictions import TurnRestrictions

_RELATIVE_TO_SETTINGS = re.compile(r"(Read|Edit|Write)\(/(?!/)")


def session_options(spec: AgentSpec, variables: Mapping[str, str], *, must_ask: bool) -> Json:
    """The `claudeCode.options` of a new or restored session."""
    if not spec.claude_options:
        return {}
    settings: Json = {}
    permissions: Json = {}
    if "user" not in spec.claude_options["settingSources"] and (denied := _denials(variables)):
        permissions["deny"] = denied
    if must_ask and spec.asking:
        permissions["ask"] = list(spec.asking.claude_tools)
        if ASK_READS in variables:
            permissions["ask"] += spec.asking.claude_reading_tools
        # With its own sandbox on, Claude would skip the rule for Bash.
        settings["sandbox"] = {"autoAllowBashIfSandboxed": False}
    if not permissions:
        return spec.claude_options
    return {**spec.claude_options, "settings": {**settings, "permissions": permissions}}


def without_tools(options: Json, restrictions: TurnRestrictions | None) -> Json:
    """Claude never asks about some tools, such as its sub-agents, so a role does not get them."""
    if not (options and restrictions):
        return options
    from acpq.presets.engine.tool_rules import removable

    return {**options, "disallowedTools": removable(restrictions.tools)}


def _denials(variables: Mapping[str, str]) -> list[str]:
    """The `deny` rules of the user's settings, which acpq does not have Claude load."""
    directory = Path(variables.get("CLAUDE_CONFIG_DIR") or user_home(variables) / ".claude")
    rules = as_strings(dig(read_settings(directory / "settings.json"), "permissions", "deny"))
    # In a rule, `/x` is relative to the file that has the rule, and `//x` is absolute.
    return [
        f"{found[1]}(/{directory}/{rule[found.end() :]}"
        if (found := _RELATIVE_TO_SETTINGS.match(rule))
        else rule
        for rule in rules
    ]
