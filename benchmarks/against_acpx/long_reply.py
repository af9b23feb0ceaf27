"""A reply of very many chunks, as a whole command."""

from functools import partial

from benchmarks.harness import (
    ACPX,
    SYNCED,
    UNSYNCED,
    acpx,
    both_users,
    compared,
    seconds,
    take_turns,
    undrained_agent,
    unknown_agent,
)
from tests.rig.user import script


def measure(quick=False):
    chunks, rounds = (100, 1) if quick else (100_000, 3)
    with both_users() as users:
        commands = {
            side: partial(_acpq, user, *undrained_agent(user)) for side, user in users.items()
        }
        commands[ACPX] = partial(acpx, users[UNSYNCED], *unknown_agent(users[UNSYNCED]))
        flags = ("--format", "quiet", "exec")

        def reply(command, count):
            prompt, said = script({"say": "{n} ", "repeat": count}), []
            took = seconds(lambda: said.append(command(*flags, prompt)))
            assert said[0].split() == [str(n) for n in range(count)]
            return took

        take_turns(1, {side: partial(reply, each, 1) for side, each in commands.items()})
        replies = {side: partial(reply, each, chunks) for side, each in commands.items()}
        times = take_turns(rounds, replies)
    return compared(f"A reply of {chunks:,} chunks", times, "s", ("<=", 0.5), ours=SYNCED)


def _acpq(user, *arguments):
    return user(*arguments).stdout
