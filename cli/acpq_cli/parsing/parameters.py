"""Describing a command's flags and arguments, without the tenth of a second that typer takes.

`Option` and `Argument` take what typer's do, and `app` hands them on to it.
"""

from typing import Any, NamedTuple


class Option:
    def __init__(self, *names: str, **settings: Any) -> None:
        self.names = names
        self.settings = settings


class Argument:
    def __init__(self, **settings: Any) -> None:
        self.settings = settings


class Parameter(NamedTuple):
    name: str
    kind: Any
    role: Any  # an Option or an Argument
    default: Any
