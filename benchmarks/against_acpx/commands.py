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
    instant_agent,
    seconds,
    take_turns,
)


def measure(quick=False):
    with both_users() as users:
        user = users[UNSYNCED]
        flags = ("--agent", instant_agent(user), "--format", "quiet")
        commands = {side: partial(_acpq, each, *flags) for side, each in users.items()}
        commands[ACPX] = partial(acpx, user, *flags)
        rounds = 1 if quick else 7
        figures = compared("`exec`", _warm_times(commands, rounds, "exec"), "s", ("<=", 1 / 3))
        for command in commands.values():
            command("sessions", "new")
        try:
            times = _warm_times(commands, rounds)
        finally:
            commands[ACPX]("sessions", "close")
    figures += compared("A prompt in a warm session", times, "s", ("<=", 1 / 3))
    firsts = {UNSYNCED: partial(_first, False), SYNCED: partial(_first, True), ACPX: _their_first}
    times = take_turns(1 if quick else 5, firsts)
    return figures + compared(
        "The very first `exec`, which starts the cluster", times, "s", ("<=", 1)
    )


def _acpq(user, *arguments):
    return user(*arguments).stdout


def _hello(command, *verb):
    def say():
        assert command(*verb, "hello").strip() == "hello"

    return seconds(say)


def _warm_times(commands, rounds, *verb):
    measures = {side: partial(_hello, command, *verb) for side, command in commands.items()}
    take_turns(1, measures)
    return take_turns(rounds, measures)


def _first(sync, program=_acpq):
    """In a home that has never been used."""
    with bench_user(sync=sync, start=False) as user:
        flags = ("--agent", instant_agent(user), "--format", "quiet")
        return _hello(partial(program, user, *flags), "exec")


def _their_first():
    return _first(False, acpx)
