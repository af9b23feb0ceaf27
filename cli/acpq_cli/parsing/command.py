"""Finding a command's function, listing its parameters, and calling it."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, get_args

from acpq_cli.parsing.parameters import Option, Parameter
from acpq_cli.parsing.registry import COMMANDS, DAEMON_LOOP, DAEMONS

JSON_FLAG = Parameter("json", bool, Option("--json", help="Short for --format json."), False)


class CliCommand:
    """A command's function, with each parameter that is a dataclass spread out into flags.

    A command that has `--format` gets `--json` too, and sees it as `--format json`.
    """

    def __init__(self, name: str) -> None:
        module, _, function = COMMANDS[name].partition(":")
        self.function: Callable[..., Any]
        self.function = getattr(import_module(f"acpq_cli.commands.{module}"), function)
        self._loop = DAEMON_LOOP if name in DAEMONS else None
        self._groups: dict[str, Any] = {}
        self._for_context: list[str] = []
        declared, signature = [], inspect.signature(self.function)
        self.takes_context = "context" in signature.parameters
        for each in signature.parameters.values():
            if each.name == "context":
                continue
            if dataclasses.is_dataclass(each.annotation):
                self._groups[each.name] = each.annotation
            else:
                declared.append((each.name, each.annotation, each.default))
        for group in self._groups.values():
            declared += [(f.name, f.type, f.default) for f in dataclasses.fields(group)]
        if self.takes_context:
            from acpq_cli.context import ContextFlags

            taken = {name for name, _, _ in declared}
            added = [f for f in dataclasses.fields(ContextFlags) if f.name not in taken]
            declared += [(f.name, f.type, f.default) for f in added]
            self._for_context = [f.name for f in added]
        self.parameters = [
            Parameter(name, *get_args(annotation), default)  # type: ignore[call-arg]
            for name, annotation, default in declared
        ]
        if "format" in (names := [name for name, _, _ in declared]):
            self.parameters.insert(names.index("format") + 1, JSON_FLAG)

    def arguments(self, flags: dict[str, Any]) -> dict[str, Any]:
        """The arguments to call the function with, except for its context."""
        values = {name: value for name, value in flags.items() if name not in self._for_context}
        if values.pop("json", False) and "format" in values:
            values["format"] = "json"
        for name, group in self._groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        return values

    def call(self, **flags: Any) -> Any:
        if not inspect.iscoroutinefunction(self.function):
            return self.function(**self.arguments(flags))
        import anyio

        if self.takes_context:
            from acpq_cli.terminal import at_terminal

            return anyio.run(at_terminal, self.function, self.arguments(flags), flags)
        return anyio.run(
            partial(self.function, **self.arguments(flags)), backend_options=self._loop
        )
