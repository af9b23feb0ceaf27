"""The largest tree, change and archive: their memory, and their time beside git's own."""

import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from acpq.util.limits import ARCHIVE_BYTES, MIB, TREE_BYTES
from benchmarks.harness import RATIO, Figure
from benchmarks.steadiness._costs import cost_of

OURS, GIT, MEMORY, REFUSAL = "acpq", "Git alone", "Memory", "Refusing more"
MOST_MEGABYTES, MOST_TIMES_GIT = 200, 2


def measure(quick=False):
    tree, archive = (8 * MIB, MIB) if quick else (TREE_BYTES - MIB, ARCHIVE_BYTES - MIB)
    yield from figures(tree, archive, with_refusals=not quick)


def figures(tree_bytes, archive_bytes, *, with_refusals):
    git = git_alone(tree_bytes)
    for what, job, size, limit in (
        ("Shipping a tree", "tree", tree_bytes, TREE_BYTES),
        ("Storing and applying a step's changes", "changes", tree_bytes, TREE_BYTES),
        ("Importing and exporting a session", "archive", archive_bytes, ARCHIVE_BYTES),
    ):
        cost = cost_of(job, size)
        assert cost.refusal is None, cost.refusal
        parts = cost.megabytes | {"git": cost.git_megabytes}
        note = ", ".join(f"{name} {megabytes:.0f} MB" for name, megabytes in parts.items())
        yield Figure(what, sum(parts.values()), "MB", ("<", MOST_MEGABYTES), note, MEMORY)
        for unit, ours in (("s", cost.seconds), ("CPU s", cost.cpu_seconds)):
            yield Figure(what, ours, unit, side=OURS)
            if job != "archive":
                yield Figure(what, git[unit], unit, side=GIT)
                yield Figure(what, ours / git[unit], "x", ("<=", MOST_TIMES_GIT), side=RATIO)
        if with_refusals:
            past = cost_of(job, limit + 1)
            assert f"limit of {limit // MIB} MiB" in str(past.refusal), f"{what}: {past.refusal}"
            yield Figure(what, past.cpu_seconds, "CPU s", side=REFUSAL)


def git_alone(size):
    """Add, pack, unpack and check out such files. Git is spared the search for deltas."""
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def git(directory, *arguments, **streams):
        streams.setdefault("stdout", subprocess.PIPE)
        return subprocess.run(["git", *arguments], cwd=directory, env=env, check=True, **streams)

    with tempfile.TemporaryDirectory(prefix="acpq-bench-") as name:
        here, there, pack = (Path(name, each) for each in ("here", "there", "pack"))
        for directory in (here, there):
            git(name, "init", "-q", directory)
        for number, start in enumerate(range(0, size, 8 * MIB)):
            content = random.Random(number).randbytes(min(8 * MIB, size - start))
            (here / f"part{number:03}").write_bytes(content)
        began, cpu_before = time.monotonic(), sum(os.times()[2:4])
        git(here, "add", "--all")
        tree = git(here, "write-tree").stdout
        with pack.open("wb") as file:
            git(
                here,
                "pack-objects",
                "-q",
                "--revs",
                "--window=0",
                "--stdout",
                input=tree,
                stdout=file,
            )
        with pack.open("rb") as file:
            git(there, "index-pack", "--stdin", stdin=file)
        git(there, "read-tree", "--reset", "-u", tree.strip())
        return {"s": time.monotonic() - began, "CPU s": sum(os.times()[2:4]) - cpu_before}
