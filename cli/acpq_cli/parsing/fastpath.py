"""Reading a line that is plainly right. Help, errors and anything unusual are left to typer."""

import inspect
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from acpq_cli.parsing.parameters import Argument, Option, Parameter

_DISPLAY_ONLY = {"help", "metavar", "show_default", "hidden"}


class _UnusualError(Exception):
    pass


def read_plain_line(parameters: list[Parameter], words: list[str]) -> dict[str, Any] | None:
    """Each parameter's value, as typer would give it, or None."""
    try:
        values = {each.name: each.default for each in parameters} | _given(parameters, words)
    except (_UnusualError, ValueError):
        return None
    return None if any(value is inspect.Parameter.empty for value in values.values()) else values


def _given(parameters: list[Parameter], words: list[str]) -> dict[str, Any]:
    flags = {flag: each for each in parameters for flag in _flags(each)}
    values: dict[str, Any] = {}
    positional: list[str] = []
    ahead = iter(words)
    for word in ahead:
        flag, equals, attached = word.partition("=") if word.startswith("--") else (word, "", "")
        if word == "--":
            positional += ahead
        elif not word.startswith("-") or word == "-":
            positional.append(word)
        elif (option := flags.get(flag)) is None:
            raise _UnusualError
        elif _bare(option.kind) is bool and not equals:
            values[option.name] = True
        elif (text := attached if equals else next(ahead, None)) is None:
            raise _UnusualError
        else:
            _set(values, option, text)
    for argument in (each for each in parameters if isinstance(each.role, Argument)):
        taken = len(positional) if get_origin(_bare(argument.kind)) is list else 1
        for text in positional[:taken]:
            _set(values, argument, text)
        del positional[:taken]
    if positional:
        raise _UnusualError
    return values


def _flags(parameter: Parameter) -> tuple[str, ...]:
    if not isinstance(parameter.role, Option):
        return ()
    return parameter.role.names or ("--" + parameter.name.replace("_", "-"),)


def _set(values: dict[str, Any], parameter: Parameter, text: str) -> None:
    kind = _bare(parameter.kind)
    is_repeat = parameter.name in values and kind != list[str]
    if parameter.role.settings.keys() - _DISPLAY_ONLY or is_repeat or not text:
        raise _UnusualError
    if kind == list[str]:
        values.setdefault(parameter.name, []).append(text)
    elif kind in (str, Path) or (kind in (int, float) and text.isascii() and text.isdecimal()):
        values[parameter.name] = kind(text)
    elif get_origin(kind) is Literal and text in get_args(kind):
        values[parameter.name] = text
    else:
        raise _UnusualError


def _bare(kind: Any) -> Any:
    """The type without its `| None`."""
    is_optional = get_origin(kind) in (Union, UnionType)
    return next(each for each in get_args(kind) if each is not NoneType) if is_optional else kind
