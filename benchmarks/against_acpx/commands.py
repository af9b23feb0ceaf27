"""Whole commands on an agent that answers at once: what a prompt costs beside its agent."""

from functools import partial

from benchmarks.harness import (
    ACPX,
    SYNCED,
    UNSYNCED,
    acpx,
    bench_user,
    both_users,
    compared,
    seconds,
    take_turns,
    undrained_agent,
    unknown_agent,
)

UNKNOWN = ", on an unknown agent"


def measure(quick=False):
    rounds = 1 if quick else 7
    with both_users() as users:
        theirs = partial(acpx, users[UNSYNCED], *unknown_agent(users[UNSYNCED]))
        commands = {
            (side, row): partial(_acpq, user, *agent(user))
            for row, agent in (("", undrained_agent), (UNKNOWN, unknown_agent))
            for side, user in users.items()
        }
        commands[ACPX, ""] = theirs
        yield from _rows("`exec`", _warm_times(commands, rounds, "exec"), 0.25)
        for command in commands.values():
            command("sessions", "new")
        try:
            times = _warm_times(commands, rounds)
        finally:
            theirs("sessions", "close")
    yield from _rows("A prompt in a warm session", times, 0.15)
    firsts = {
        (side, row): partial(_first, _acpq, agent, sync=side == SYNCED)
        for row, agent in (("", undrained_agent), (UNKNOWN, unknown_agent))
        for side in (UNSYNCED, SYNCED)
    }
    firsts[ACPX, ""] = partial(_first, acpx, unknown_agent)
    yield from _rows("The very first `exec`", take_turns(1 if quick else 5, firsts), 1)


def _rows(what, times, most):
    """The row that has the target, and the row for an unknown agent, against the same acpx."""
    for row, target in (("", ("<=", most)), (UNKNOWN, None)):
        sides = {side: times[side, row] for side in (UNSYNCED, SYNCED)} | {ACPX: times[ACPX, ""]}
        yield from compared(what + row, sides, "s", target, ours=SYNCED)


def _acpq(user, *arguments):
    return user(*arguments).stdout


def _hello(command, *verb):
    def say():
        assert command("--format", "quiet", *verb, "hello").strip() == "hello"

    return seconds(say)


def _warm_times(commands, rounds, *verb):
    measures = {side: partial(_hello, command, *verb) for side, command in commands.items()}
    take_turns(1, measures)
    return take_turns(rounds, measures)


def _first(program, agent, sync=False):
    """In a home where no cluster has ever run."""
    with bench_user(sync=sync, start=False) as user:
        return _hello(partial(program, user, *agent(user)), "exec")
