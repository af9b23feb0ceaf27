"""Writes the kept figures into docs/benchmarks.md.

The page marks the place of each table with `<!-- figures: NAME... -->` and `<!-- end -->`.
"""

import re
from pathlib import Path

from benchmarks import catalog
from benchmarks.reporting import results
from benchmarks.reporting.tables import table

PAGE = Path(__file__).parents[2] / "docs/benchmarks.md"
_PLACE = re.compile(r"(<!-- figures: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def publish():
    PAGE.write_text(_PLACE.sub(_filled, PAGE.read_text()))


def _filled(place):
    kept = {name: results.latest(name) for name in catalog.expand(place[2].split())}
    if missing := [name for name, result in kept.items() if result is None]:
        print(f"Left a table as it was, for want of figures from: {' '.join(missing)}")
        return place[0]
    figures = [figure for result in kept.values() for figure in result.figures]
    origins = dict.fromkeys(f"{result.day} on {result.machine}" for result in kept.values())
    return f"{place[1]}{table(figures)}\n\nMeasured {'; '.join(origins)}.\n{place[3]}"
