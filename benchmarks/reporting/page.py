"""Writes the kept figures into the manual, and draws the chart.

A page marks the place of each table with `<!-- figures: NAME... -->` and `<!-- end -->`.
"""

import re
from pathlib import Path

from benchmarks import catalog
from benchmarks.reporting import results
from benchmarks.reporting.chart import chart
from benchmarks.reporting.tables import table

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ("internals/benchmarks.md", "reference/operations.md")
_PLACE = re.compile(r"(<!-- figures: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def publish():
    for page in (DOCS / name for name in PAGES):
        page.write_text(_PLACE.sub(_filled, page.read_text()))
    if kept := _kept(catalog.AGAINST_PEERS, "the chart"):
        (DOCS / "speed.svg").write_text(chart(_figures(kept), f"{kept[0].machine}."))


def _filled(place):
    if not (kept := _kept(place[2].split(), "a table")):
        return place[0]
    origins = dict.fromkeys(f"{result.day} on {result.machine}" for result in kept)
    return f"{place[1]}{table(_figures(kept))}\n\nMeasured {'; '.join(origins)}.\n{place[3]}"


def _kept(names, purpose):
    """The results of them all, or none."""
    kept = {name: results.latest(name) for name in catalog.expand(names)}
    if missing := [name for name, result in kept.items() if result is None]:
        print(f"Left {purpose} as it was, for want of figures from: {' '.join(missing)}")
        return []
    return list(kept.values())


def _figures(kept):
    return [figure for result in kept for figure in result.figures]
