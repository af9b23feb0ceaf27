"""Runs benchmarks, prints their figures as Markdown, and exits with 1 if a target is missed."""

import argparse
import sys
import time
import traceback

from benchmarks import catalog
from benchmarks.reporting import page, results
from benchmarks.reporting.tables import table
from tests.rig.tools import ToolMissing


def main():
    arguments, names = parse_arguments()
    if arguments.publish:
        sys.exit(page.publish())
    print(results.machine(), flush=True)
    troubles = [f"{name}: {trouble}" for name in names for trouble in run(name, arguments.quick)]
    sys.exit("\n".join(["", *troubles]) if troubles else 0)


def parse_arguments():
    groups = [f"  {group}: {', '.join(catalog.expand([group]))}" for group in catalog.GROUPS]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(["groups:", *groups, f"  speed: {', '.join(catalog.SPEED)}"]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="benchmarks or groups (default: speed features)")
    add("--quick", action="store_true", help="tiny sizes, to see that they run; nothing is kept")
    add("--publish", action="store_true", help="run nothing; write the kept figures into docs/")
    arguments = parser.parse_args()
    if arguments.publish and (arguments.names or arguments.quick):
        parser.error("--publish goes alone")
    try:
        return arguments, catalog.expand(arguments.names or catalog.USUAL)
    except KeyError as unknown:
        parser.error(f"no benchmark or group {unknown}; --help lists them")


def run(name, quick):
    """What went wrong. A benchmark that breaks does not cost the others their run."""
    print(f"\n### {name}\n", flush=True)
    started = time.monotonic()
    try:
        figures = catalog.measure(name, quick)
    except ToolMissing as missing:
        return [str(missing)]
    except Exception:
        traceback.print_exc()
        return ["it broke"]
    print(f"{table(figures)}\n\nIt took {time.monotonic() - started:.0f} s.", flush=True)
    if quick:
        return []
    results.keep(name, figures)
    return [f"missed the target: {figure.what}" for figure in figures if not figure.is_met]


if __name__ == "__main__":
    main()
