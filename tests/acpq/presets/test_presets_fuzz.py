"""Presets' files, their settings on the command line, and an agent's evidence."""

import json
from contextlib import suppress

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from acpq.config.home import Home
from acpq.errors import UsageError
from acpq.presets.engine import gates
from acpq.presets.engine.texts import topology_text
from acpq.presets.engine.verdicts import verdict_in
from acpq.presets.loading import keys
from acpq.presets.loading.builder import load
from acpq.presets.loading.chains import named_chains
from acpq.presets.loading.sources import change_override, parse_assignment
from acpq.util.tomltext import read_toml
from acpq.wire.presets import Evidence, Gate, Preset
from tests.rig.fuzz_inputs import damaged_json, damaged_toml, spliced

PRESET = """
review.enabled = true
[handoff]
"loop.start" = ["maker"]
"/work.*/" = ["maker"]
[[role]]
id = "maker"
emits = ["work.ready", "task.complete"]
prompt_file = "p.toml"
backend_command = "agent"
backend_args = ["--acp"]
backend_timeout_ms = 5
[[gate]]
event = "work.ready"
requires = ["words"]
[[gate.evidence]]
key = "coverage"
type = "coverage"
min = 80
[[hook]]
phase = "pre_run"
command = "true"
on_error = "warn"
"""
CHAINS = """
[[chain]]
name = "both"
steps = ["autocode"]
[[chain.step]]
preset = "autoqa"
"""
GATE = Gate(
    "a.b",
    (Evidence("tests", "test"), Evidence("coverage", "coverage", min=80)),
    "a.blocked",
    "a.failed",
)


@given(text=damaged_toml(PRESET, list(keys.SETTINGS)))
def test_a_preset_that_loads_can_be_stored_and_shown(folder, text):
    (folder / "p.toml").write_text(text)
    with suppress(UsageError):
        preset = load("p.toml", Home(folder / "home"), folder).preset
        assert msgspec.json.decode(msgspec.json.encode(preset), type=Preset) == preset
        assert " completes" in topology_text(preset)


@given(text=damaged_toml(CHAINS))
def test_a_chain_that_is_read_has_steps(folder, text):
    (folder / "chains.toml").write_text(text)
    with suppress(UsageError):
        assert all(named_chains(folder).values())


@given(
    before=damaged_toml("review.enabled = true", ["event_loop", "backend", "acceptance"]),
    key=st.sampled_from(list(keys.SETTINGS)),
    written=spliced("1", "true", "[", "]", '"a"', ",", "\udce9", "[" * 1000),
)
def test_a_setting_is_kept_as_it_was_given_or_is_refused(folder, before, key, written):
    (path := folder / "override.toml").write_text(before)
    with suppress(UsageError):
        key, value = parse_assignment(f"{key}={written}")
        change_override(path, key, value)
        assert dict(keys.flattened(read_toml(path, "it")))[key] == value


@given(spliced("tests=", "coverage=", "passed", "0 failed", "1", ".", " ", '"', "-"))
def test_a_gate_opens_only_to_a_summary_with_each_key(summary):
    assert gates.gate_failure(GATE, summary) or ("tests=" in summary and "coverage=" in summary)


@given(damaged_json({"verdict": "EXIT", "confidence": 0.9, "reasoning": "so"}))
def test_a_verdict_needs_its_word_and_its_confidence(answer):
    if verdict_in(json.dumps(answer), 0.6).word != "UNKNOWN":
        assert (answer["verdict"], answer["confidence"] >= 0.6) == ("EXIT", True)
