"""The keys that protect the user: what roles may not do, and what completion is screened for."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from acpq.config.home import Home
from acpq.config.policy_rules import check_policy
from acpq.config.settings import load_settings
from acpq.errors import UsageError
from acpq.presets.engine import topology
from acpq.presets.engine.tool_rules import forbids_all_edits, rules_for
from acpq.presets.loading.sources import DEFAULT, MergedSettings, PresetSource
from acpq.wire.options import Policy
from acpq.wire.preset_checks import Restrictions, Screen
from acpq.wire.presets import Criterion, Preset

_SCREENS: dict[str, tuple[Screen, str]] = {
    "acceptance.assert_no_secrets": ("secrets", "No secret is added, in a file or a commit"),
    "acceptance.assert_no_todo": ("todo", "No TODO, FIXME, XXX or HACK is added"),
    "acceptance.assert_no_skipped_tests": ("skipped_tests", "No test is newly skipped"),
    "acceptance.screen_test_tamper": ("test_tamper", "No test file is added, changed or removed"),
}
# The bundled presets that change code. The others write documents or reports.
_CHANGING_CODE = (
    "autocode",
    "autodebug",
    "autofix",
    "autoperf",
    "autoresearch",
    "autosec",
    "autosimplify",
    "autotest",
)
_MISSING_VARIABLES = re.compile(r"AUTOLOOP_(?:JOURNAL|EVENTS|MEMORY|TASKS)_FILE")


def screens_in(values: Mapping[str, Any]) -> list[Criterion]:
    return [Criterion(text, screen=name) for key, (name, text) in _SCREENS.items() if values[key]]


def usual_check(
    source: PresetSource, merged: MergedSettings, untrusted: Sequence[Path], home: Home, cwd: Path
) -> tuple[Criterion, ...]:
    """The `check` setting, for a bundled preset to which the user has given no `verify_cmd`."""
    origin = merged.settings["acceptance.verify_cmd"].origin
    is_chosen = origin != DEFAULT and Path(origin) not in untrusted
    if is_chosen or source.shelf != "bundled" or source.name not in _CHANGING_CODE:
        return ()
    command = load_settings(home, cwd).settings.check
    return (Criterion(command, command, is_usual_check=True),) if command else ()


def restrictions_of(
    values: Mapping[str, Any],
    own_trust: bool | None,
    *,
    read_only: bool = False,
    own_tools: tuple[str, ...] = (),
) -> Restrictions:
    """Those of a role or of the metareview, together with those of the whole preset."""
    tools = tuple(dict.fromkeys((*values["backend.disallowed_tools"], *own_tools)))
    is_trusted = values["backend.trust_all_tools"] if own_trust is None else own_trust
    return Restrictions(read_only or forbids_all_edits(tools), tools, not is_trusted)


def check_tools(tools: tuple[str, ...], what: str) -> None:
    for tool in tools:
        try:
            if tool.count("(") != tool.count(")"):
                raise UsageError("a bracket is not closed; write each pattern without commas")
            check_policy(Policy(auto_deny=rules_for(tool)))
        except UsageError as error:
            raise UsageError(f"{what} has {tool!r}, which cannot be enforced: {error}") from None


def refuse_unenforced(merged: MergedSettings) -> None:
    """A check that is passed over would let a loop complete which its author meant to stop."""
    policy, origin = merged.settings["backend.environment_policy"]
    if policy != "inherit":
        raise UsageError(
            f"{origin} has backend.environment_policy = {policy!r}, which acpq cannot enforce; "
            "remove it, and start acpq without the variables that agents must not see"
        )
    for path, keys in merged.ignored.items():
        for key in keys:
            if key.startswith("acceptance."):
                raise UsageError(
                    f"{path} has {key}, which acpq cannot check; "
                    "remove it, or write the check as acceptance.verify_cmd"
                )


def warnings_about(preset: Preset) -> list[str]:
    found = []
    for event in sorted(topology.known_events(preset) - {topology.GIVE_UP, preset.completion}):
        roles = [] if topology.stage_on(preset, event) else topology.suggested(preset, event)
        readers = [role.id for role in roles if role.restrictions.read_only]
        if 0 < len(readers) < len(roles):
            found.append(f"{readers[0]} may act on {event}, so that turn is read-only for any role")
    texts = [
        preset.instructions,
        *(role.prompt for role in preset.roles),
        *(hook.command for hook in preset.hooks),
        *(criterion.command or "" for criterion in preset.acceptance),
    ]
    names = dict.fromkeys(_MISSING_VARIABLES.findall("\n".join(texts)))
    return found + [f'{name} is not set; use "$AUTOLOOP_BIN" inspect' for name in names]
