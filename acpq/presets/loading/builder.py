"""From a preset's files to a checked `Preset`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from acpq.config.agents import agent_names
from acpq.config.home import Home
from acpq.errors import UsageError, suggest
from acpq.presets.engine import topology
from acpq.presets.engine.graph import OURS
from acpq.presets.loading import keys, protections, role_files, sources, trust
from acpq.presets.loading.backends import backend_in
from acpq.presets.loading.sources import MergedSettings, PresetSetting, PresetSource
from acpq.presets.loading.stages import (
    checked_stages,
    parallel_settings,
    usual_rule,
    with_synthesizers,
)
from acpq.util.limits import MIB
from acpq.util.text import read_text
from acpq.wire.presets import (
    Criterion,
    Evidence,
    Gate,
    Hook,
    Preset,
    PresetLimits,
    PresetRole,
    ReviewSettings,
    RoleBackend,
)
from acpq.wire.stages import ParallelStage, RoleCopies, WaveRule
from acpq.wire.worktrees import MergeStrategy

_CLEAN_TREE = Criterion(
    "Everything is committed",
    'changes=$(git status --porcelain) && echo "$changes" && test -z "$changes"',
)
_SHELL_KEYS = (
    "hook",
    "acceptance.verify",
    "acceptance.criteria",
    "notify.command",
    "progress.metric_cmd",
)


class LoadedPreset(NamedTuple):
    preset: Preset
    source: PresetSource
    description: str
    objective: str  # the default, if the user gives none
    needs_all_tools: bool
    wants_worktree: bool
    merge: MergeStrategy | None
    # Files that contain commands and come from the project, not from the user.
    project_files: list[str]
    warnings: list[str]
    settings: dict[str, PresetSetting]


def load(
    preset: str, home: Home, cwd: Path, settings: Mapping[str, Any] | None = None
) -> LoadedPreset:
    source = sources.find(preset, home, cwd)
    merged = sources.merge(source, home, cwd, dict(settings or {}))
    untrusted = trust.untrusted_files(source, home, cwd)
    notes = trust.keep_protections(merged, source, untrusted, home, cwd)
    builder = _Builder(source, merged, dict.fromkeys(untrusted, sources.project_root(cwd)))
    built, values = builder.build(), builder.values
    protections.refuse_unenforced(merged)
    check = protections.usual_check(source, merged, untrusted, home, cwd)
    built = replace(built, acceptance=(*check, *built.acceptance))
    profiles = (*values["profiles.default"], *values["profiles.extra"])
    built = role_files.with_profiles(built, profiles, cwd, notes.append)
    built = role_files.with_modes(built, source, cwd, notes.append)
    flaws = topology.flaws(built) + protections.warnings_about(built)
    theirs = {str(sources.repo_override(cwd, source.name))}
    theirs |= set(map(str, source.files)) if source.shelf == "project" else set()
    origins = {merged.settings[key].origin for key in _keys_with_commands(built, values)}
    warnings = [
        f"{path}: acpq does not act on {', '.join(dict.fromkeys(ignored))}"
        for path, ignored in merged.ignored.items()
    ]
    return LoadedPreset(
        built,
        source,
        values["description"] or _first_prose(source),
        builder.prose("event_loop.prompt"),
        values["backend.trust_all_tools"],
        any(values[key] for key in ("worktree.enabled", "isolation.enabled", "worktree.automerge")),
        values["worktree.merge_strategy"] if values["worktree.automerge"] else None,
        sorted(theirs & origins),
        warnings + notes + [f"the preset {source.name}: {flaw}" for flaw in flaws],
        merged.settings,
    )


def _keys_with_commands(preset: Preset, values: dict[str, Any]) -> list[str]:
    named = {None, *agent_names({})}
    found = [key for key in values if key.startswith(_SHELL_KEYS)]
    found += ["role"] if {role.backend.agent for role in preset.roles} - named else []
    for table, owner in (("backend", preset), ("review", preset.review)):
        if owner and owner.backend.agent not in named:
            found += [f"{table}.{key}" for key in ("provider", "command", "args", "profile")]
    return [key for key in found if values[key]]


def _first_prose(source: PresetSource) -> str:
    if not source.path.is_dir() or not (readme := source.path / "README.md").exists():
        return ""
    lines = map(str.strip, read_text(readme, "the file", MIB).splitlines())
    return next((line for line in lines if line and not line.startswith(("#", "<!--"))), "")


class _Builder:
    def __init__(
        self, source: PresetSource, merged: MergedSettings, untrusted: Mapping[Path, Path]
    ) -> None:
        """`untrusted` has the root of the project for each file that is not trusted."""
        self._untrusted = untrusted
        self._source = source
        self._merged = merged
        self._copies: dict[str, RoleCopies] = {}
        self.values = {
            key: self._read(reader, merged.settings[key].value, key, self._origin(key))
            for key, (reader, _) in (keys.SETTINGS | keys.LISTS).items()
        }

    def build(self) -> Preset:
        values, roles = self.values, self._roles()
        loop = {key.removeprefix("event_loop."): value for key, value in values.items()}
        backend = self._backend(values, "backend.", self._origin("backend.args"))
        timeout = loop["max_iteration_runtime"] or backend.timeout
        completion = values["completion"] or loop["completion_event"]
        gates = tuple(map(self._gate, values["gate"]))
        # The promise carries no evidence, so it would be a way around the gate.
        is_gated = any(gate.event == completion and gate.evidence for gate in gates) and any(
            completion in role.emits or not role.emits for role in roles
        )
        names = [role.id for role in roles]
        tables = [self._table(t, keys.STAGE, "stage", "id", "trigger") for t in values["stage"]]
        stages = checked_stages(tables, names, completion, self._origin("stage"))
        return Preset(
            name=self._source.name,
            directory=str(self._source.directory),
            instructions=self.prose("harness.instructions", "harness.md"),
            roles=roles,
            handoff=with_synthesizers(self._handoff(names), tables, stages),
            parallel=parallel_settings(values, stages, self._copies),
            completion=completion,
            promise="" if is_gated else loop["completion_promise"].strip(),
            ask_event=loop["ask_event"],
            limits=PresetLimits(
                iterations=loop["max_iterations"],
                runtime=loop["max_runtime"],
                cost=loop["max_cost_usd"],
                stall=loop["stall_iterations"],
                stall_retries=loop["premature_max_rearms"],
                pauses=loop["transient_max_pauses"],
                first_pause=loop["transient_pause"],
                longest_pause=loop["transient_backoff_cap"],
                question=loop["ask_timeout"],
                command=values["acceptance.timeout"],
                memory_characters=values["memory.prompt_budget_chars"],
                task_characters=values["tasks.prompt_budget_chars"],
            ),
            required=self._required(roles, stages),
            must_be_last=loop["completion_must_be_last"],
            gates=gates,
            hooks=self._hooks(),
            acceptance=self._acceptance(),
            review=self._review(len(roles)) if values["review.enabled"] else None,
            backend=RoleBackend(backend.agent, backend.model, backend.mode, timeout),
            audits_files=loop["audit_file_mods"],
        )

    def prose(self, key: str, usual_file: str | None = None) -> str:
        """The key's text, or that of the file which KEY_file names."""
        name = self.values[f"{key}_file"]
        usual = usual_file and self._source.path / usual_file
        if self.values[key] or (name in ("", usual_file) and not (usual and usual.exists())):
            return str(self.values[key])
        return self._file(name or str(usual_file), f"{key}_file", self._origin(f"{key}_file"))

    def _file(self, name: str, key: str, origin: str) -> str:
        if not os.path.isfile(path := self._source.directory / name):
            root = self._source.directory
            near = [str(each.relative_to(root)) for each in path.parent.glob("*.md")]
            raise UsageError(
                f"{key} in {origin} names the missing file {name}; {suggest(name, near)}"
            )
        self._refuse_outside_project(path, key, origin)
        return read_text(path, "the prompt", MIB)

    def _refuse_outside_project(self, path: Path, key: str, origin: str) -> None:
        """No sandbox holds here, and a project could have credentials sent as a prompt."""
        named_in = self._source.files[0] if origin == sources.DEFAULT else Path(origin)
        if (root := self._untrusted.get(named_in)) is None:
            return
        folders = [root] if self._source.path.is_relative_to(root) else [root, self._source.path]
        if not any(path.resolve().is_relative_to(folder.resolve()) for folder in folders):
            raise UsageError(
                f"{key} in {named_in} leads out of the project, to {path.resolve()}; "
                + trust.advice_for(self._source)
            )

    def _origin(self, key: str) -> str:
        return self._merged.settings[key].origin

    def _read(self, reader: keys.KeyReader, value: object, key: str, origin: str) -> Any:
        return None if value is None else reader(value, f"{key} in {origin}")

    def _table(
        self,
        table: dict[str, Any],
        known: dict[str, tuple[keys.KeyReader, Any]],
        name: str,
        *needed: str,
    ) -> dict[str, Any]:
        origin = self._origin(name.partition(".")[0])
        for key in table.keys() - known.keys():
            keys.refuse_typo(key, known, f"a {name} in {origin}")
            self._ignore(f"{name}.{key}", origin)
        for key in needed:
            if not table.get(key):
                raise UsageError(f"a {name} in {origin} has no {key}; add it")
        return {
            key: self._read(reader, table.get(key, default), f"{name}.{key}", origin)
            for key, (reader, default) in known.items()
        }

    def _ignore(self, key: str, origin: str) -> None:
        self._merged.ignored.setdefault(origin, []).append(key)

    def _backend(self, values: dict[str, Any], prefix: str, origin: str) -> RoleBackend:
        own = {key: values[prefix + key] for key in keys.STEP_BACKEND}
        backend, has_unused_args = backend_in(own, f"{prefix[:-1]} in {origin}")
        if has_unused_args:
            self._ignore(f"{prefix}args", origin)
        return backend

    def _roles(self) -> tuple[PresetRole, ...]:
        roles: dict[str, PresetRole] = {}
        origin, key = self._origin("role"), "backend.disallowed_tools"
        protections.check_tools(self.values[key], f"{key} in {self._origin(key)}")
        for table in self.values["role"]:
            role = self._table(table, keys.ROLE, "role", "id")
            if (name := role["id"]) in roles or name.startswith(OURS):
                raise UsageError(f"role.id {name!r} in {origin} is taken; choose another")
            prompt = role["prompt"]
            if not prompt and role["prompt_file"]:
                prompt = self._file(role["prompt_file"], "role.prompt_file", origin)
                if not prompt.strip():
                    raise UsageError(
                        f"role.prompt_file in {origin} names the empty file {role['prompt_file']}; "
                        "write the role's prompt there"
                    )
            protections.check_tools(role["disallowed_tools"], f"role.disallowed_tools in {origin}")
            restrictions = protections.restrictions_of(
                self.values,
                role["backend_trust_all_tools"],
                read_only=role["read_only"],
                own_tools=role["disallowed_tools"],
            )
            backend = self._backend(role, "backend_", origin)
            if role["concurrency"]:
                self._copies[name] = RoleCopies(role["concurrency"], self._rule(role["aggregate"]))
            roles[name] = PresetRole(name, prompt, role["emits"], backend, restrictions)
        usual = protections.restrictions_of(self.values, None)
        alone = PresetRole("agent", "Work towards the objective.", restrictions=usual)
        return tuple(roles.values()) or (alone,)

    def _rule(self, table: dict[str, Any] | None) -> WaveRule:
        if table is None:
            return usual_rule(self.values)
        rule = self._table(table, keys.AGGREGATE, "role.aggregate")
        return WaveRule(rule["mode"], rule["timeout_ms"])

    def _handoff(self, roles: list[str]) -> dict[str, tuple[str, ...]]:
        handoff = {}
        for event, (value, origin) in self._merged.handoff.items():
            what = f"handoff.{event} in {origin}"
            handoff[event] = keys.words(value, what)
            for role in handoff[event]:
                if role not in roles:
                    raise UsageError(
                        f"{what} names the unknown role {role!r}; {suggest(role, roles)}"
                    )
            try:
                re.compile(topology.pattern_in(event) or "")
            except (re.error, OverflowError) as error:
                raise UsageError(f"{what} is no regular expression: {error}; correct it") from None
        return handoff

    def _required(
        self, roles: tuple[PresetRole, ...], stages: list[ParallelStage]
    ) -> tuple[str, ...]:
        """The required events.

        Refuses any that no role emits, since the loop could never complete.
        """
        key = "event_loop.required_events"
        emitted = {topic for role in roles for topic in role.emits}
        emitted |= {event for stage in stages for event in (stage.on_pass, stage.on_fail)}
        for event in self.values[key] if all(role.emits for role in roles) else ():
            if event not in emitted | topology.BOOKKEEPING and not event.endswith(topology.JOINED):
                raise UsageError(
                    f"{key} in {self._origin(key)} has {event!r}, which no role emits; "
                    + suggest(event, emitted)
                )
        return tuple(self.values[key])

    def _gate(self, table: dict[str, Any]) -> Gate:
        gate = self._table(table, keys.GATE, "gate", "event")
        evidence = {key: Evidence(key) for key in gate["requires"]}
        for each in gate["evidence"]:
            typed = Evidence(**self._table(each, keys.EVIDENCE, "gate.evidence", "key"))
            evidence[typed.key] = typed
        blocked = gate["blocked"] or f"{gate['event'].rpartition('.')[0] or gate['event']}.blocked"
        return Gate(gate["event"], tuple(evidence.values()), blocked, gate["failed"] or blocked)

    def _hooks(self) -> tuple[Hook, ...]:
        is_strict = self.values["hooks.strict"]
        hooks = [
            Hook(phase, command, "block" if is_strict and phase == "pre_run" else "warn")
            for phase in keys.HOOK_PHASES
            if (command := self.values[f"hooks.{phase}"])
        ]
        for table in self.values["hook"]:
            hook = self._table(table, keys.HOOK, "hook", "phase", "command")
            mutates_event = (hook["mutate"], hook["phase"]) == ("event", "pre_emit")
            if (mutate := hook.pop("mutate")) != "none" and not mutates_event:
                self._ignore(f"hook.mutate = {mutate} on {hook['phase']}", self._origin("hook"))
            hooks.append(Hook(**hook, mutates_event=mutates_event))
        values = self.values
        if command := values["progress.metric_cmd"].strip():
            timeout, name = values["progress.timeout"], values["progress.name"] or "progress"
            hooks.append(Hook("post_iteration", command, timeout=timeout, metric=name))
        if command := values["notify.command"].strip():
            timeout, endings = values["notify.timeout_ms"], values["notify.on"]
            hooks.append(Hook("post_run", command, timeout=timeout, endings=endings))
        return tuple(hooks)

    def _acceptance(self) -> tuple[Criterion, ...]:
        values = self.values
        commands = filter(
            str.strip, (values["acceptance.verify_cmd"], *values["acceptance.verify_cmds"])
        )
        criteria = [Criterion(command, command) for command in commands]
        for criterion in values["acceptance.criteria"]:
            text, _, command = criterion.partition(" :: " if " :: " in criterion else "::")
            criteria.append(Criterion(text.strip(), command.strip() or None))
        criteria += protections.screens_in(values)
        return (*criteria, *([_CLEAN_TREE] if values["acceptance.assert_clean_tree"] else []))

    def _review(self, roles: int) -> ReviewSettings:
        values = self.values
        return ReviewSettings(
            values["review.every_iterations"] or roles,
            values["review.adversarial_first"],
            values["review.min_confidence"],
            values["review.on_error"],
            self.prose("review.prompt", "metareview.md"),
            self._backend(values, "review.", self._origin("review.args")),
            protections.restrictions_of(values, values["review.trust_all_tools"]),
        )
