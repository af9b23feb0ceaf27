"""A DBOS workflow of steps."""

import sqlite3
from contextlib import closing

from dbos import DBOS

from benchmarks.against_engines.peers.timing import Stopwatch, add_one, shapes


@DBOS.step()
def step(n):
    return add_one(n)


@DBOS.workflow()
def count(steps):
    n = 0
    while n < steps:
        n = step(n)
    return n


def main():
    # It then syncs once for a step. With its stock journal it would sync four times.
    with closing(sqlite3.connect("dbos.db")) as database:
        database.execute("PRAGMA journal_mode=WAL")
    quiet = {"enable_otlp": False, "log_level": "ERROR"}
    DBOS(config={"name": "count", "system_database_url": "sqlite:///dbos.db", **quiet})
    DBOS.launch()
    watch = Stopwatch()
    for flows, steps in shapes():
        watch.start()
        handles = [DBOS.start_workflow(count, steps) for _ in range(flows)]
        watch.stop([handle.get_result() for handle in handles], flows, steps)
        for handle in handles:
            assert len(DBOS.list_workflow_steps(handle.workflow_id)) == steps
    DBOS.destroy()
    watch.report()


if __name__ == "__main__":
    main()
