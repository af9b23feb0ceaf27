"""The presets that come with acpq."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from acpq.config.home import Home
from acpq.config.settings import trust
from acpq.errors import UsageError
from acpq.presets.loading.builder import load
from acpq.presets.loading.sources import BUNDLED
from tests.acpq.presets.cast import cast, commit_all, emit, roles_played

WAYS = {
    "autocode": "planner tasks.ready builder review.ready critic review.passed finalizer",
    "autofix": "diagnoser cause.found fixer fix.applied verifier fix.verified closer",
    "autotest": "surveyor gaps.found writer tests.written runner tests.passed assessor",
    "autoreview": "reader context.ready checker review.checked suggester suggestions.ready "
    "summarizer",
    "autodoc": "auditor gaps.found writer doc.written checker doc.checked publisher",
    "autosimplify": "scoper scope.ready reviewer plan.ready simplifier change.applied "
    "verifier change.verified reviewer",
    "autoqa": "inspector surfaces.identified planner checks.planned executor checks.run reporter",
    "autospec": "clarifier brief.ready researcher research.ready designer design.ready "
    "planner spec.ready critic",
    "autodebug": "investigator evidence.ready strategist cause.confirmed fixer fix.applied "
    "verifier fix.verified verifier",
    "autosec": "scanner candidates.found analyst finding.confirmed hardener fix.applied "
    "reporter findings.reported reporter",
    "autoperf": "profiler hotspot.found optimizer change.applied measurer perf.measured judge",
    "autoresearch": "strategist experiment.planned implementer experiment.ready benchmarker "
    "experiment.measured evaluator experiment.kept strategist",
    "autoideas": "scanner area.chosen analyst analysis.ready reviewer analysis.validated "
    "synthesizer",
}


def test_each_passes_its_checks_and_demands_no_coverage(tmp_path):
    assert {path.stem for path in BUNDLED.iterdir()} == set(WAYS)
    for name in WAYS:
        loaded = load(name, Home(tmp_path / "home"), tmp_path)
        assert loaded.warnings == []
        assert loaded.description
        assert {each.type for gate in loaded.preset.gates for each in gate.evidence} <= {"test"}


def test_those_that_change_code_must_pass_a_trusted_check(tmp_path):
    home = Home(tmp_path / "home")

    def commands(name, settings=None):
        return [each.command for each in load(name, home, tmp_path, settings).preset.acceptance]

    (project := tmp_path / ".acpqrc.json").write_text('{"check": "make test"}')
    assert commands("autocode") == []
    trust(home, project)
    reporting = {"autodoc", "autoideas", "autoqa", "autoreview", "autospec"}
    assert {name for name in WAYS if commands(name) != ["make test"]} == reporting
    assert commands("autofix", {"acceptance.verify_cmd": "make quick"}) == ["make quick"]
    (tmp_path / ".acpq/overrides").mkdir(parents=True)
    (tmp_path / ".acpq/overrides/autofix.toml").write_text('acceptance.verify_cmd = "true"')
    assert commands("autofix") == ["make test", "true"]


def test_a_name_that_only_autoloop_bundles_says_where_its_folder_goes(tmp_path):
    with pytest.raises(UsageError, match=f"copy its folder .* to {tmp_path}/presets/autopr"):
        load("autopr", Home(tmp_path), tmp_path)


@pytest.mark.anyio
@pytest.mark.parametrize("name", WAYS)
async def test_each_runs_to_giving_up_and_to_completion(user, name):
    way = [*WAYS[name].split(), "task.complete"]
    turns = {way[0]: [emit("task.give_up", "no compiler here")]}
    for role, event in zip(way[::2], way[1::2], strict=True):
        turns.setdefault(role, []).append(emit(event, "tests=none"))
    options = cast(user, **turns)
    async with user.client() as client:
        given_up = await (await client.presets.run(name, "x", **options)).wait()
        completed = await (await client.presets.run(name, "x", **options)).wait()
    assert (given_up.status, given_up.exit_code) == ("failed", 1)
    assert given_up.error.startswith(f"{name} gave up: no compiler here")
    assert completed.ok, completed.error
    assert roles_played(user) == [way[0], *way[::2]]


def test_they_load_from_a_wheel(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[3], check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")
    env = {"PYTHONPATH": str(site), "ACPQ_HOME": str(tmp_path / "home"), "HOME": str(tmp_path)}
    line = [sys.executable, "-m", "acpq_cli", "list", "--json"]
    listed = subprocess.run(line, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert listed.count(str(site)) == listed.count('"error":null') == len(WAYS)


def test_a_failing_check_holds_up_a_loop_but_not_a_backlog_that_has_its_own(user):
    user.write("tickets/one.md", "Mend it")
    trust(Home(user.home), user.write(".acpqrc.json", '{"check": "false"}'))
    commit_all(user)
    mend = [{"append": "mended", "content": "yes"}, emit("task.complete")]
    flags = ("--agent", cast(user, diagnoser=[mend])["agent"], "--approve-all", "-i", 1)
    user("backlog", "--from", "tickets", "--preset", "autofix", "--check", "test -e mended", *flags)
    assert "`false`" in user("run", "autofix", "x", *flags, code=1).stderr
