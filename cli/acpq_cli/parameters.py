"""Describing a command's flags and arguments, without the tenth of a second that typer takes.

`Option` and `Argument` take what typer's do, and `app` hands them on to it.
"""

import dataclasses
import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, get_args

from acpq_cli.verbs import COMMANDS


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


class Command:
    """A command's function, with each parameter that is a dataclass spread out into flags."""

    def __init__(self, name: str) -> None:
        module, _, function = COMMANDS[name].partition(":")
        self.function: Callable[..., Any]
        self.function = getattr(import_module(f"acpq_cli.commands.{module}"), function)
        self._groups: dict[str, Any] = {}
        declared = []
        for each in inspect.signature(self.function).parameters.values():
            if dataclasses.is_dataclass(each.annotation):
                self._groups[each.name] = each.annotation
            else:
                declared.append((each.name, each.annotation, each.default))
        for group in self._groups.values():
            declared += [(f.name, f.type, f.default) for f in dataclasses.fields(group)]
        self.parameters = [
            Parameter(name, *get_args(annotation), default)  # type: ignore[call-arg]
            for name, annotation, default in declared
        ]

    def call(self, **values: Any) -> Any:
        for name, group in self._groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        if not inspect.iscoroutinefunction(self.function):
            return self.function(**values)
        import anyio

        return anyio.run(partial(self.function, **values))
