"""What a worktree of 50,000 files adds to a run's start and to a step, beside git's own times."""

import shutil
import statistics
import time
from functools import partial
from itertools import pairwise
from textwrap import dedent

import anyio

from benchmarks.harness import Figure, bench_user, median_figure, seconds
from tests.worker.worktrees.repos import git

STEPS = 9
# Each step changes one file, and notes when it began and ended.
FLOW = f"""
    import time
    from pathlib import Path
    from acpq import Flow

    flow = Flow("edits")

    @flow.action
    def edit(ctx):
        began = time.time()
        before = ctx.outputs.get("edit", {{"times": []}})["times"]
        Path("0/0.txt").write_text(str(began))
        if not before:
            time.sleep(1)  # No agent answers within the second in which git wrote the index.
        times = [*before, [began, time.time()]]
        return {{"times": times, "next": "edit" if len(times) <= {STEPS} else "done"}}

    @flow.action
    def done(ctx):
        return ctx.outputs["edit"]["times"]

    flow.switch(edit, on="$.next", cases={{"edit": edit, "done": done}})
"""


def make_repository(directory, files):
    """Through `git fast-import`, which is much quicker than adding the files."""
    git(directory, "init", "-q", "-b", "main")
    lines = ["commit refs/heads/main", "committer test <test@example.invalid> 0 +0000", "data 0"]
    for number in range(files):
        text = f"file {number}\n" * 20
        lines += [f"M 644 inline {number // 100}/{number}.txt", f"data {len(text)}", text]
    git(directory, "fast-import", "--quiet", stdin="\n".join(lines).encode())
    git(directory, "reset", "-q", "--hard")
    time.sleep(1)
    git(directory, "status")


async def times_of(user, flow, *, worktree):
    """The seconds until the first step began, and those between each step and the next."""
    async with user.client() as client:
        submitted = time.time()
        handle = await client.submit(flow, cwd=user.cwd, env=user.env, worktree=worktree)
        run = await handle.result()
    assert run.status == "completed", run.error
    for each in run.worktrees:
        shutil.rmtree(each.directory)  # Files that have not reached the disk yet go much faster.
    times = run.outputs["done"]
    return times[0][0] - submitted, [after[0] - step[1] for step, after in pairwise(times)]


def measure(quick: bool = False) -> list[Figure]:
    files, starts, adds, firsts, steps, statuses = 200 if quick else 50_000, [], [], [], [], []
    with bench_user() as user:
        make_repository(user.cwd, files)
        flow = user.cwd.with_name("flow") / "flow.py"
        flow.parent.mkdir()
        flow.write_text(dedent(FLOW))
        plain_start, plain_steps = anyio.run(partial(times_of, user, flow, worktree=False))
        git(user.cwd, "checkout", ".")
        for number in range(1 if quick else 2):
            other = user.cwd.with_name(f"by git {number}")
            adds.append(seconds(partial(git, user.cwd, "worktree", "add", "--detach", other)))
            shutil.rmtree(other)
            start, gaps = anyio.run(partial(times_of, user, flow, worktree=True))
            starts.append(start - plain_start)
            first, *later = (1000 * (gap - statistics.median(plain_steps)) for gap in gaps)
            firsts.append(first)
            steps += later
            statuses += [1000 * seconds(partial(git, user.cwd, "status")) for _ in range(5)]
    add, status = statistics.median(adds), statistics.median(statuses)
    return [
        median_figure(
            f"Added to a run's start by a worktree of {files:,} files",
            starts,
            "s",
            ("<=", round(1.3 * add + 0.3, 2)),
            note=f"`git worktree add` takes {add:.2f} s",
        ),
        median_figure(
            "Added to a step that changes one file there",
            steps,
            "ms",
            ("<=", round(2 * status + 30)),
            note=f"`git status` takes {status:.0f} ms",
        ),
        median_figure(
            "Added to the first such step",
            firsts,
            "ms",
            note="git rereads the files that it has just written, unless the agent ran git",
        ),
    ]
