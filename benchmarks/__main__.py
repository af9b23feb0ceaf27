"""Runs benchmarks, prints their figures as Markdown, and exits with 1 if a target is missed."""

import argparse
import os
import platform
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness import BROKER

NAMES = sorted(
    path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if path.stem != "harness"
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that they run")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no benchmark {unknown.pop()}; choose from {', '.join(NAMES)}")
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, nats-server {BROKER}")
    has_missed = False
    for name in arguments.names or NAMES:
        print(f"\n### {name}\n\n| Figure | Result | Target | Note |\n|---|---|---|---|", flush=True)
        for figure in import_module(f"benchmarks.{name}").measure(arguments.quick):
            target = "{} {:g}".format(*figure.target) if figure.target else ""
            target += "" if figure.is_met else " (missed)"
            value = f"{figure.value:,.0f}" if figure.value >= 100 else f"{figure.value:.3g}"
            print(
                f"| {figure.what} | {value} {figure.unit} | {target} | {figure.note} |", flush=True
            )
            has_missed |= not figure.is_met
    sys.exit(int(has_missed and not arguments.quick))


if __name__ == "__main__":
    main()
