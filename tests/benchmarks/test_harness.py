"""That the benchmarks still run and report. Nothing here judges a speed, or needs a peer."""

import inspect
import shutil
from importlib import import_module
from xml.etree import ElementTree

import anyio
import pytest

from benchmarks import __main__ as command
from benchmarks import catalog, stock
from benchmarks.against_engines.durable_steps import our_rates
from benchmarks.harness import ACPX, SYNCED, UNSYNCED, Figure, compared
from benchmarks.reporting import page, results

TIMES = {UNSYNCED: [0.4, 0.5, 0.9], SYNCED: [1.0], ACPX: [2.0]}


@pytest.fixture
def docs(tmp_path, monkeypatch):
    """A copy of the pages, and no figures kept yet."""
    for name in page.PAGES:
        (tmp_path / name).parent.mkdir()
        shutil.copy(page.DOCS / name, tmp_path / name)
    monkeypatch.setattr(page, "DOCS", tmp_path)
    monkeypatch.setattr(results, "DIRECTORY", tmp_path / "kept")
    return tmp_path


def test_every_benchmark_loads():
    for name, group in catalog.GROUP_OF.items():
        measure = import_module(f"benchmarks.{group}.{name}").measure
        assert list(inspect.signature(measure).parameters) == ["quick"], name


def test_a_quick_run_prints_both_settings_and_keeps_nothing(docs, capsys):
    assert command.run("long_flow", quick=True) == []
    assert f"| {UNSYNCED} | {SYNCED} | Target |" in capsys.readouterr().out
    assert results.latest("long_flow") is None


def test_copied_runs_are_like_their_originals(sole_user, monkeypatch):
    monkeypatch.setattr(stock, "ORIGINALS", 2)
    replies = anyio.run(stock.stock, sole_user, 5)
    listed = sole_user("runs", "list", "--format", "json").json
    assert {run["runId"]: run["name"] for run in listed} == replies
    copy = listed[0]["runId"]
    assert replies[copy] in sole_user("runs", "watch", copy).stdout


def test_our_side_of_the_engines_comparison_runs(user):
    (rate,) = anyio.run(our_rates, user, [(2, 4)])
    assert rate > 0


def test_a_missed_target_is_kept_and_told(docs, monkeypatch):
    figures = compared("`exec`", TIMES, "s", ("<=", 0.2))
    monkeypatch.setattr(catalog, "measure", lambda name, quick: figures)
    assert command.run("commands", quick=False) == ["missed the target: `exec`"]
    assert results.latest("commands").figures == figures


def test_publishing_gives_every_benchmark_a_row_and_draws_to_scale(docs):
    for name in catalog.GROUP_OF:
        results.keep(name, [Figure(f"Of {name}", 1, "MB")])
    results.keep("commands", compared("Of commands", TIMES, "s", ("<=", 0.2)))
    page.publish()
    text = "".join((docs / name).read_text() for name in page.PAGES)
    assert [name for name in catalog.GROUP_OF if text.count(f"| Of {name} |") != 1] == []
    assert "| 0.5 s (0.4 to 0.9) | 1 s | 2 s | 0.25x |" in text
    assert "at most 0.2x, **missed**" in text
    bars = ElementTree.parse(docs / "speed.svg").findall("{*}rect")
    widths = [int(bar.get("width")) for bar in bars]
    assert [width / max(widths) for width in widths] == pytest.approx([0.25, 0.5, 1], abs=0.01)


def test_publishing_without_figures_changes_nothing(docs):
    before = (docs / page.PAGES[0]).read_text()
    page.publish()
    assert (docs / page.PAGES[0]).read_text() == before
    assert not (docs / "speed.svg").exists()
