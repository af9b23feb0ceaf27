"""Giving a stored output the type that its node declares."""

from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import msgspec


def returned_by(function: Callable[..., Any]) -> Any:
    if isinstance(function, type):
        return function
    # The arguments' annotations are left out: they may name what only a type checker imports.
    declared = getattr(function, "__annotations__", {}).get("return", Any)
    only_return: Any = SimpleNamespace(__annotations__={"return": declared})
    inner = getattr(function, "__wrapped__", function)
    try:
        return get_type_hints(only_return, getattr(inner, "__globals__", {}))["return"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Any


def decode_as(output: bytes, declared: Any) -> Any:
    """Decode as the declared type, or as plain JSON if msgspec cannot build that type.

    Raises ValidationError if the output does not fit.
    """
    try:
        return msgspec.json.decode(output, type=declared)
    except (msgspec.ValidationError, TypeError, NameError):
        if is_convertible(declared):
            raise
    if get_origin(declared) in (Union, UnionType):
        # msgspec finds this union ambiguous. Take the first member that loses no data.
        for member in get_args(declared):
            with suppress(msgspec.ValidationError, TypeError, NameError):
                value = msgspec.json.decode(output, type=member)
                if msgspec.json.decode(msgspec.json.encode(value)) == msgspec.json.decode(output):
                    return value
    return msgspec.json.decode(output)


def is_convertible(declared: Any) -> bool:
    try:
        msgspec.json.Decoder(declared)
        msgspec.json.schema(declared)
    except (TypeError, NameError):
        return False
    return True
