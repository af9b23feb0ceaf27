"""Whether whole commands slow down as the store fills."""

import random
from functools import partial
from statistics import median

import anyio

from benchmarks.harness import (
    SYNCED,
    UNSYNCED,
    Figure,
    bench_user,
    instant_agent,
    median_figure,
    seconds,
    take_turns,
)
from benchmarks.stock import stock

LISTED = 50


def measure(quick=False):
    few, many, rounds = (2, 150, 1) if quick else (100, 100_000, 11)
    with bench_user() as small, bench_user() as large:
        users = {few: small, many: large}
        replies = {count: anyio.run(stock, user, count) for count, user in users.items()}
        for side in (UNSYNCED, SYNCED):
            if side == SYNCED:
                for user in users.values():
                    _restart_synced(user)
            for what, command in _COMMANDS.items():
                timed = {count: partial(command, users[count], replies[count]) for count in users}
                take_turns(1, timed)
                yield from _figures(what, side, take_turns(rounds, timed), few, many)


def _restart_synced(user):
    """Filling a store with a sync for each message would take too long."""
    user("down")
    user.env["ACPQ_SYNC"] = "1"
    user("up")


def _exec(user, _):
    flags = ("--agent", instant_agent(user), "--format", "quiet")

    def say():
        assert user(*flags, "exec", "hello").stdout.strip() == "hello"

    return seconds(say)


def _show(user, replies):
    run = random.choice(list(replies))

    def show():
        shown = user("runs", "show", run, "--format", "json").json
        assert (shown["runId"], shown["steps"][0]["reply"]) == (run, replies[run])

    return seconds(show)


def _list(user, replies):
    def list_newest():
        listed = user("runs", "list", "--format", "json").json
        assert min(len(replies), LISTED) <= len(listed) <= LISTED
        assert {run["status"] for run in listed} == {"completed"}

    return seconds(list_newest)


_COMMANDS = {"`exec`": _exec, "`runs show`": _show, "`runs list`": _list}


def _figures(what, side, times, few, many):
    yield median_figure(f"{what} with {many:,} stored runs", times[many], side=side)
    ratio, target = median(times[many]) / median(times[few]), ("<=", 1.2)
    what = f"{what}, that against {few} stored runs"
    yield Figure(what, ratio, "x", target if side == UNSYNCED else None, side=side)
