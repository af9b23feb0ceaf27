"""Finding the command in a line whose flags may come before or after the agent and the verb."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from acpq.errors import UsageError, suggest
from acpq_cli.parsing.registry import COMMANDS, GROUPS, SWITCHES, VERBS

_AGENT_FLAGS = ("-a", "--agent-name", "--default-agent", "--agent")
_SCHEDULE_FLAGS = ("--interval", "--cron", "--at", "--once", "--each")
_LOOP_FLAGS = ("--max", "--until")


class CommandLine(NamedTuple):
    command: str  # a command, or else a group or "", whose help is wanted
    arguments: list[str]


def parse(argv: list[str], agents: Callable[[], Collection[str]]) -> CommandLine:
    """`agents` is called only if need be, since it reads the settings."""
    words = _word_positions(argv)
    taken: list[int] = []

    def take() -> str:
        taken.append(words.pop(0))
        return argv[taken[-1]]

    def ahead() -> str | None:
        return argv[words[0]] if words else None

    agent, first = [], ahead()
    is_named = any(flag_value(argv, flag) is not None for flag in _AGENT_FLAGS)
    if first == "" and not is_named:
        # The rest of `acpq "$AGENT" cancel` would be a prompt for the default agent.
        raise UsageError("the first word is empty; give an agent, a command or a prompt")
    # acp-loop's lines have no verb, and their one word is the prompt, whatever it is.
    is_loop = any(flag_value(argv, flag) is not None for flag in _SCHEDULE_FLAGS)
    is_backlog = any(flag_value(argv, flag) is not None for flag in ("--label", "--from"))
    if is_loop and not is_backlog and "loop" not in (argv[position] for position in words[:2]):
        is_alone = len(words) == 1 and not _has_other_work(argv)
        if is_alone or (first not in VERBS and (first is None or first.lower() not in agents())):
            return CommandLine("loop", argv)
    if first is not None and first not in VERBS and len(first.split()) == 1:
        if first.lower() in agents():
            if is_named:
                raise UsageError(f"both {first} and a flag name the agent; keep one")
            agent = ["--agent-name", take()]
        elif not is_named and not any(word in VERBS for word in argv[: words[0]]):
            # With a verb among the flags' values, a misspelt switch took it, which typer will say.
            raise _unknown(first, agents())
    if ahead() == "" and len(words) > 1 and argv[words[1]] in VERBS:
        raise UsageError(f"the word before {argv[words[1]]!r} is empty; leave it out")
    command = take() if ahead() in VERBS else ""
    if command in GROUPS:
        if (word := ahead()) is not None:
            if f"{command} {word}" not in COMMANDS:
                known = [each.split()[1] for each in COMMANDS if each.startswith(f"{command} ")]
                raise UsageError(f"{command} has no command {word!r}; {suggest(word, known)}")
            command = f"{command} {take()}"
        elif (default := GROUPS[command]) and not has_switch(argv, "--help", "-h"):
            command = f"{command} {default}"
    elif not command and has_switch(argv, "--version", "-V"):
        return CommandLine("version", [])
    elif not command and (agent or (argv and not has_switch(argv, "--help", "-h"))):
        # A loop that lacks its schedule should hear that, and not that its flags are unknown.
        is_loop |= has_switch(argv, "--detach") or any(flag_value(argv, f) for f in _LOOP_FLAGS)
        command = "loop" if is_loop else "prompt"
    arguments = agent + [word for index, word in enumerate(argv) if index not in taken]
    is_role_loop = command in ("run", "chain run")
    return CommandLine(command, _with_backend_arguments(arguments) if is_role_loop else arguments)


def _with_backend_arguments(arguments: list[str]) -> list[str]:
    """What follows `--` is for the agent if it starts with a flag, and else is the objective."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    after = arguments[end + 1 :]
    if not after or not re.fullmatch(r"--?[A-Za-z][\w-]*(=.*)?", after[0]):
        return arguments
    return [*arguments[:end], *(f"--backend-arg={word}" for word in after)]


def flag_value(argv: list[str], flag: str) -> str | None:
    flags = argv[: argv.index("--")] if "--" in argv else argv
    value = None
    for word, following in zip(flags, [*flags[1:], None], strict=False):
        if word == flag:
            value = following
        elif word.startswith(f"{flag}="):
            value = word.partition("=")[2]
    return value


def has_switch(argv: list[str], *switches: str) -> bool:
    # A flag's value, such as a session's name, may look like a switch.
    marked = ["" if word in switches else word for word in argv]
    return any(argv[position] in switches for position in _word_positions(marked))


def bare_words(argv: list[str]) -> list[str]:
    """Those that are neither a flag nor a flag's value."""
    return [argv[position] for position in _word_positions(argv)]


def _has_other_work(argv: list[str]) -> bool:
    return "--" in argv or any(flag_value(argv, flag) for flag in ("-f", "--file", "--flow"))


def switches_for(argv: list[str]) -> frozenset[str]:
    """The flags that take no value. Only a line that may be a loop's imports the loop's table."""
    from acpq.config.options import RUN_OPTIONS

    table = RUN_OPTIONS
    if any(word.partition("=")[0] in ("loop", *_SCHEDULE_FLAGS) for word in argv):
        from acpq.client.loops.options import LOOP_OPTIONS

        table = LOOP_OPTIONS
    return SWITCHES.union(*(row.switches for row in table.values()))


def _word_positions(argv: list[str]) -> list[int]:
    switches = switches_for(argv)
    positions, is_value = [], False
    for position, word in enumerate(argv):
        if is_value:
            is_value = False
        elif word == "--":
            break
        elif word.startswith("-") and word != "-":
            has_value = "=" in word if word.startswith("--") else len(word) > 2
            is_value = word not in switches and not has_value
        else:
            positions.append(position)
    return positions


def _unknown(word: str, agents: Collection[str]) -> UsageError:
    advice = suggest(word, {*VERBS, *agents})
    nearest = f"{advice} " if advice.startswith("did") else "see `acpq --help`. "
    return UsageError(f"{word!r} is neither a command nor an agent; {nearest}Put a prompt after --")
