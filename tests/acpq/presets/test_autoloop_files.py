"""autoloop's files around a preset: the user's settings, profiles, agents, chains and memory."""

import json
from pathlib import Path

import pytest

from acpq.errors import UsageError
from acpq.presets.engine.branch_results import BranchEnding, BranchJoin
from acpq.presets.engine.tasks_and_memory import MOST_MEMORY_ENTRIES, new_entry
from acpq.presets.engine.tool_rules import rules_for
from acpq.presets.loading.chains import presets_in, with_step_backend
from acpq.presets.loading.memory_file import read_memory_file, with_imported
from acpq.wire.outcomes import Failure
from acpq.wire.presets import RoleBackend
from acpq.wire.stages import BranchTask, ParallelWork
from acpq_cli.parsing import argv
from tests.acpq.presets.cast import PAIR
from tests.acpq.presets.test_loading import loading  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "à project/xdg"))
    monkeypatch.setenv("HOME", str(tmp_path / "à project/me"))
    return tmp_path / "à project"


def test_the_users_settings_for_autoloop_hold_wherever_acpq_has_none(loading, project):
    files = {"p.toml": PAIR, "xdg/autoloop/config.toml": "[event_loop]\nmax_cost_usd = 5"}
    assert loading(files).preset.limits.cost == 5
    assert loading({"home/presets.toml": "isolation.enabled = true"}).wants_worktree
    assert loading({}).preset.limits.cost == 5
    layers = ("home/presets.toml", "xdg/autoloop/overrides/p.toml", "home/overrides/p.toml")
    for cost, path in enumerate(layers, 6):
        assert loading({path: f"event_loop.max_cost_usd = {cost}"}).preset.limits.cost == cost


def test_an_override_at_the_root_holds_in_a_folder_and_its_commands_need_trust(loading, project):
    for key in ("notify.command", "progress.metric_cmd", "hooks.pre_emit"):
        override = "../.autoloop/overrides/p.toml"
        loaded = loading({"p.toml": PAIR, "../.git/HEAD": "", override: f"{key} = 'x'"})
        assert [Path(each) for each in loaded.project_files] == [(project / override).resolve()]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f"acceptance.assert_licence = true\n{PAIR}", "cannot check"),
        ("acceptance.assert_no_secret = true", "did you mean"),
        ("backend.environment_policy = 'hardened'", "cannot enforce"),
        ("backend.disallowed_tools = 'Bash(a | b)'", "cannot be enforced"),
        ("backend.command = 'claude'\nbackend.args = ['--permission-mode=plan']", "have plan"),
        ("[[role]]\nid = 'a'\nreadonly = true", "did you mean 'read_only'"),
        ("profiles.default = ['repo:../x']", "write repo:NAME"),
        ("profiles.default = ['user:none']", "there is no profile"),
    ],
)
def test_a_protection_that_would_not_hold_is_refused(loading, project, text, complaint):
    with pytest.raises(UsageError, match=complaint):
        loading({"p.toml": text})


def test_tools_are_named_as_for_claude_and_a_role_without_editing_tools_is_read_only(loading):
    tools = ("Bash(git push:*)", "Read(./.env)", "WebFetch(domain:a.org)", "Task")
    rules = [rule for tool in tools for rule in rules_for(tool)]
    assert rules == ["execute:git push *", "read:.env", "fetch:*://a.org", "Task"]
    text = f"backend.disallowed_tools = 'Edit'\n{PAIR}disallowed_tools = ['Write']"
    preset = loading({"p.toml": text}, settings={"review.enabled": True}).preset
    assert [role.restrictions.read_only for role in preset.roles] == [False, True]
    assert preset.review.restrictions.disallowed_tools == ("Edit",)


def test_profiles_add_to_prompts_in_order_and_agents_toml_sets_modes(loading, project):
    files = {
        "p.toml": f"profiles.default = ['user:terse']\n{PAIR}backend_agent = 'own'",
        "me/.config/autoloops/profiles/terse/p/judge.md": "Be brief.",
        ".autoloop/profiles/tea/p/judge.md": "Goûte.",
        ".autoloop/profiles/tea/p/juge.md": "Lost.",
        "agents.toml": "[defaults]\nagent = 'general'\n[preset.p]\njudge = 'critic'",
    }
    loaded = loading(files, settings={"profiles.extra": ["repo:tea"]})
    assert loaded.preset.roles[1].prompt == "Judge it.\n\nBe brief.\n\nGoûte."
    assert [role.backend.mode for role in loaded.preset.roles] == ["general", "critic"]
    (warning,) = loaded.warnings
    assert "juge.md names no role" in warning


def test_a_step_of_a_chain_sets_the_agent_of_roles_without_their_own(loading, project):
    steps = """step = [
        {preset = "p", backend = {command = "pi", args = ["--model", "opus"]}},
        {preset = "p", backend = {command = "./agent", args = ["--acp"]}}]"""
    chains = f"[[chain]]\nname = 'c'\n{steps}"
    loaded = loading({"p.toml": PAIR + "backend_command = 'gemini'", "chains.toml": chains})
    chain = presets_in("c", project, pytest.fail)
    known, own = (with_step_backend(loaded, step, "") for step in chain.backends.values())
    backends = [role.backend for role in known.preset.roles]
    assert backends == [RoleBackend("pi", "opus"), RoleBackend("gemini")]
    assert (known.project_files, own.project_files) == ([], [str(project / "chains.toml")])
    loading({"chains.toml": f"budget.max_steps = 1\n{chains}"})
    for name in ("c", "p,p"):
        with pytest.raises(UsageError, match=r"has 2 steps, and budget\.max_steps"):
            presets_in(name, project, pytest.fail)


def test_only_flags_after_two_dashes_go_to_the_agent():
    def arguments(*words):
        return argv.parse(["run", "p", "--", *words], set).arguments

    assert arguments("--model", "x") == ["p", "--backend-arg=--model", "--backend-arg=x"]
    for objective in (["add", "--verbose"], ["- a list"], ["--verbose is broken"]):
        assert arguments(*objective) == ["p", "--", *objective]


def test_memory_is_imported_once_as_its_last_lines_leave_it(tmp_path):
    records = [
        {"id": "mem-1", "type": "learning", "text": "gone"},
        {"id": "mem-2", "type": "learning", "text": "thé", "created": "2026-01-01T00:00:00.000Z"},
        {"id": "mem-3", "type": "preference", "category": "style", "text": "short"},
        {"id": "meta-4", "type": "meta", "key": "pot", "value": "old"},
        {"id": "meta-5", "type": "meta", "key": "pot", "value": "new"},
        {"id": "ts-6", "type": "tombstone", "target_id": "mem-1"},
        {"id": "mem-7", "type": "learning", "text": None},
    ]
    path, warnings = tmp_path / "memory.jsonl", []
    path.write_text("\ufeff" + "\r\n".join([*map(json.dumps, records), '{"id": "cut']))
    found = read_memory_file(path, 5.0, warnings.append)
    assert "has 2 lines" in warnings[0]
    assert warnings[0].endswith("the first is line 7")
    merged = with_imported([new_entry("learning", ["ours"], 1.0)], found, 5.0)
    assert [each.text for each in merged[:4]] == ["thé", "short", "new", "ours"]
    assert merged[0].time == 1767225600
    assert with_imported(merged[1:], found, 6.0) == merged[1:]
    many = [new_entry("learning", [str(n)], 1.0) for n in range(MOST_MEMORY_ENTRIES + 9)]
    assert with_imported([], many, 5.0)[:-1] == many[10:]


@pytest.mark.parametrize("code", ["read_only", "disallowed_tool"])
def test_a_branch_that_breaks_a_restriction_stops_the_loop(loading, code):
    work = ParallelWork("wave", "maker", "work.ready.parallel", (BranchTask("maker"),))
    ending = BranchEnding("failed", failure=Failure(code, "it did"))
    report, _ = BranchJoin(loading({"p.toml": PAIR}).preset, work, [ending]).report("")
    assert report.failure.code == code
