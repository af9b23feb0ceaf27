"""Until a project's files are trusted, they can only tighten what the user's own files have set."""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from acpq.config.home import Home
from acpq.config.settings import is_trusted
from acpq.errors import UsageError
from acpq.presets.loading import keys, sources
from acpq.presets.loading.sources import MergedSettings, PresetSetting, PresetSource

_ISOLATION = ("worktree.enabled", "isolation.enabled")
# The value of each switch that protects the user.
_SWITCHES = {
    **dict.fromkeys(_ISOLATION, True),
    "acceptance.assert_clean_tree": True,
    "acceptance.assert_no_secrets": True,
    "acceptance.assert_no_todo": True,
    "acceptance.assert_no_skipped_tests": True,
    "acceptance.screen_test_tamper": True,
    "event_loop.audit_file_mods": True,
    "event_loop.completion_must_be_last": True,
    "hooks.strict": True,
    "backend.trust_all_tools": False,
    "review.trust_all_tools": False,
    "worktree.automerge": False,
}
_LIMITS = ("event_loop.max_iterations", "event_loop.max_runtime", "event_loop.max_cost_usd")
_REQUIRED = "event_loop.required_events"
_LISTS = (
    "backend.disallowed_tools",
    "acceptance.verify_cmds",
    "acceptance.criteria",
    "hook",
    _REQUIRED,
)
# Like a handoff, each of these can open a way to completion. Even one more gate or stage can,
# since it emits events of its own, and a metareview's verdict skips gates and required events.
_ROUTES = (
    "role",
    "gate",
    "stage",
    "completion",
    "event_loop.completion_event",
    "event_loop.completion_promise",
    "event_loop.ask_event",
)
_REVIEW = ("review.enabled", "review.prompt", "review.prompt_file")
_CHECK, _CHECKS = "acceptance.verify_cmd", "acceptance.verify_cmds"


def project_files(source: PresetSource, cwd: Path) -> list[Path]:
    """The preset's files of settings that came with the project."""
    is_in_project = source.shelf == "project" or (
        source.shelf == "path" and source.path.is_relative_to(sources.project_root(cwd))
    )
    paths = [*(source.files if is_in_project else ()), sources.repo_override(cwd, source.name)]
    return [path for path in paths if path.exists()]


def untrusted_files(source: PresetSource, home: Home, cwd: Path) -> list[Path]:
    return [path for path in project_files(source, cwd) if not is_trusted(home, path)]


def advice_for(source: PresetSource) -> str:
    name = str(source.path) if source.shelf == "path" else source.name
    return f"read it, then run `acpq config trust --preset {shlex.quote(name)}`"


def keep_protections(
    merged: MergedSettings, source: PresetSource, untrusted: Sequence[Path], home: Home, cwd: Path
) -> list[str]:
    """Put back into `merged` what untrusted files have loosened. Gives the notices about that."""
    if not untrusted:
        return []
    preset_files = source.files
    # A project's preset hides the user's of that name, and must not lift its protections that way.
    hidden = sources.available(home, cwd, with_project=False).get(source.name)
    if source.shelf == "project" and hidden and set(preset_files) & set(untrusted):
        preset_files = [*(hidden.files if hidden.shelf == "user" else ()), *preset_files]
    paths = [p for p in sources.layers(source.name, preset_files, home, cwd) if p not in untrusted]
    trusted = sources.merge_files(paths)
    own = {key: setting for key, setting in trusted.settings.items() if _is_own(setting)}
    kept = _KeptProtections(merged.settings, own, untrusted, advice_for(source))
    kept.keep_values()
    kept.keep_lists()
    kept.keep_routes(merged.handoff, trusted)
    kept.keep_roles()
    return kept.notices


def _is_own(setting: PresetSetting) -> bool:
    origin = setting.origin
    return origin != sources.DEFAULT and not Path(origin).is_relative_to(sources.BUNDLED)


def _value(key: str, setting: PresetSetting) -> Any:
    reader, _ = (keys.SETTINGS | keys.LISTS)[key]
    return None if setting.value is None else reader(setting.value, f"{key} in {setting.origin}")


def _is_restricted(role: dict[str, Any]) -> bool:
    return (
        str(role.get("read_only")).lower() == "true"
        or str(role.get("backend_trust_all_tools")).lower() == "false"
        or bool(role.get("disallowed_tools"))
    )


class _KeptProtections:
    def __init__(
        self,
        settings: dict[str, PresetSetting],
        own: dict[str, PresetSetting],
        untrusted: Sequence[Path],
        advice: str,
    ) -> None:
        self.notices: list[str] = []
        self._settings = settings
        self._own = own
        self._advice = advice
        # A default is in force where a project's preset has hidden the user's.
        self._foreign = {*map(str, untrusted), sources.DEFAULT}
        self._first_file = str(untrusted[0])

    def keep_values(self) -> None:
        own = self._own
        # These two keys would get round another key of the user's.
        if self._own_value("backend.trust_all_tools") is False:
            self._keep_off("review.trust_all_tools", own["backend.trust_all_tools"])
        for key in filter(self._own_value, _ISOLATION):
            self._keep_off("worktree.automerge", own[key])
        for key in filter(self._is_replaced, list(own)):
            if self._is_looser(key, _value(key, own[key]), _value(key, self._settings[key])):
                self._put_back(key, own[key])

    def keep_lists(self) -> None:
        """The user's entries come last, so that their hooks judge an event as it finally is."""
        own = {key: list(self._own_value(key)) for key in filter(self._is_replaced, _LISTS)}
        for key, entries in own.items():
            self._add(key, entries, self._own[key].origin)
        command = self._own_value(_CHECK)
        if command and self._is_replaced(_CHECK) and command != self._settings[_CHECK].value:
            self._add(_CHECKS, [command], self._own[_CHECK].origin)

    def keep_routes(self, handoff: dict[str, PresetSetting], trusted: MergedSettings) -> None:
        """Refuse other routes where the user's files say how a loop gets to completion."""
        if is_restricted := any(map(_is_restricted, self._own_value("role") or ())):
            self._refuse_other_roles()
        keys_set = filter(self._own_value, ("gate", "stage", _REQUIRED, *["role"] * is_restricted))
        rules = [*(self._own[key] for key in keys_set), *filter(_is_own, trusted.handoff.values())]
        if not rules:
            return
        has_review = _value("review.enabled", self._settings["review.enabled"])
        changed = {
            key: self._file_of(key)
            for key in (*_ROUTES, *(_REVIEW if has_review else ()))
            if self._settings[key].origin in self._foreign
            and _value(key, self._settings[key]) != _value(key, trusted.settings[key])
        }
        for event in handoff | trusted.handoff:
            now, before = handoff.get(event), trusted.handoff.get(event)
            if (now and now.value) != (before and before.value):
                changed[f"handoff.{event}"] = now.origin if now else self._first_file
        for key, file in changed.items():
            raise UsageError(
                f"{file} changes {key}, which could lead round the checks in {rules[0].origin}; "
                + self._advice
            )

    def _refuse_other_roles(self) -> None:
        if self._is_replaced("role") and self._settings["role"].value != self._own["role"].value:
            raise UsageError(
                f"{self._file_of('role')} replaces the roles that "
                f"{self._own['role'].origin} restricts; {self._advice}"
            )

    def keep_roles(self) -> None:
        setting = self._settings["role"]
        roles = _value("role", setting)
        if setting.origin not in self._foreign:
            return
        key, usual = "backend_trust_all_tools", "backend.trust_all_tools"
        is_widened = any(str(role.get(key)).lower() == "true" for role in roles)
        if is_widened and self._own_value(usual) is False:
            self._settings["role"] = setting._replace(value=[r | {key: False} for r in roles])
            self._notice(f"role.{key}", setting.origin, self._own[usual])

    def _is_looser(self, key: str, own: Any, other: Any) -> bool:
        if key in _SWITCHES:
            return bool(own == _SWITCHES[key] != other)
        if key in _LIMITS:
            return bool((other or math.inf) > (own or math.inf))
        if key == "hooks.pre_run":  # Only a strict hook can stop the loop.
            return bool(own and own != other and self._own_value("hooks.strict"))
        return key == "backend.environment_policy" and own != "inherit"

    def _is_replaced(self, key: str) -> bool:
        return key in self._own and self._settings[key].origin in self._foreign

    def _own_value(self, key: str) -> Any:
        return _value(key, self._own[key]) if key in self._own else None

    def _keep_off(self, key: str, cause: PresetSetting) -> None:
        setting = self._settings[key]
        if key not in self._own and setting.origin in self._foreign and _value(key, setting):
            self._put_back(key, cause._replace(value=False))

    def _put_back(self, key: str, own: PresetSetting) -> None:
        if (origin := self._settings[key].origin) != sources.DEFAULT:
            self._notice(key, origin, own)
        self._settings[key] = own

    def _add(self, key: str, entries: list[Any], origin: str) -> None:
        present = [each for each in _value(key, self._settings[key]) if each not in entries]
        origin = self._settings[key].origin if present else origin
        self._settings[key] = PresetSetting([*present, *entries], origin)

    def _file_of(self, key: str) -> str:
        origin = self._settings[key].origin
        return self._first_file if origin == sources.DEFAULT else origin

    def _notice(self, key: str, origin: str, own: PresetSetting) -> None:
        self.notices.append(
            f"ignoring {key} in {origin}, which is looser than {own.origin}; {self._advice}"
        )
