"""The command and the environment with which an agent asks."""

from collections.abc import Callable
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

from acpq.config.agents import AskingSpec, Substitutes
from acpq_worker.agents.asking import codex, gemini, opencode, pi
from acpq_worker.agents.asking.changes import LaunchChanges, PlainLaunch

_METHODS: dict[str, Callable[[PlainLaunch], LaunchChanges]] = {
    "codex": codex.launch_changes,
    "gemini": gemini.launch_changes,
    "opencode": opencode.launch_changes,
    "pi": pi.launch_changes,
}
_CLEARING = ("-i", "-", "--ignore-environment")


class AskingLaunch(NamedTuple):
    argv: tuple[str, ...]
    variables: dict[str, str]
    substitutes: Substitutes = ()


def asking_launch(asking: AskingSpec, plain: PlainLaunch) -> AskingLaunch:
    if asking.launch is None:
        return AskingLaunch(plain.argv, dict(plain.variables))
    # A command that starts with `env` can clear or replace the variables that make the agent ask.
    prefix = _env_prefix(plain.argv)
    is_cleared = any(word in _CLEARING for word in prefix)
    assigned = dict(word.split("=", 1) for word in prefix[1:] if "=" in word)
    seen_by_agent = assigned if is_cleared else {**plain.variables, **assigned}
    changes = _METHODS[asking.launch](plain._replace(variables=seen_by_agent))
    inline = {name: v for name, v in changes.variables.items() if is_cleared or name in assigned}
    argv = (
        *prefix,
        *(f"{name}={value}" for name, value in inline.items()),
        *plain.argv[len(prefix) :],
        *changes.arguments,
    )
    return AskingLaunch(argv, {**plain.variables, **changes.variables}, changes.substitutes)


def _env_prefix(argv: tuple[str, ...]) -> tuple[str, ...]:
    """`env` with its options and assignments, if the command starts with it."""
    if PurePath(argv[0]).name != "env":
        return ()
    length = 1
    while length < len(argv) and argv[length].startswith("-"):
        length += 2 if argv[length] in ("-u", "--unset", "-C", "--chdir") else 1
    return (*argv[:length], *takewhile(lambda word: "=" in word, argv[length:]))
