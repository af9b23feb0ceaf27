"""The presets that come with acpq."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from acpq.config.home import Home
from acpq.errors import UsageError
from acpq.presets.loading.builder import load
from acpq.presets.loading.sources import BUNDLED
from tests.acpq.presets.cast import cast, emit, roles_played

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
