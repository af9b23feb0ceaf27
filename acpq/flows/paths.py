"""Paths such as `$.a.b`, by which an edge reads a step's output."""

import re
from typing import Any

import msgspec

from acpq.errors import FlowError, suggest
from acpq.util.text import one_line
from acpq.wire.graph import RESULT_PREFIX

RESULT_FIELDS = ("outcome", "code", "stop_reason", "attempt")

_PATH = re.compile(r"\$(?:output)?((?:\.[^.\[\]*]+)*)")
_INDEX = re.compile(r"[0-9]{1,18}")


def is_path(text: str) -> bool:
    return bool(_PATH.fullmatch(text))


def check_path(path: object, option: str) -> str:
    if option == "on" and isinstance(path, str) and path.startswith(RESULT_PREFIX):
        if (field := path.removeprefix(RESULT_PREFIX)) not in RESULT_FIELDS:
            raise FlowError(f"a result has no field {field!r}; {suggest(field, RESULT_FIELDS)}")
    elif not isinstance(path, str) or not _PATH.fullmatch(path):
        raise FlowError(f"{option}= cannot be {path!r}; write it like $.a.b, or $ for the whole")
    return path


def follow(path: str, output: Any) -> Any:
    """The value at the path. Raises LookupError with a message for the user."""
    value = output
    for key in path.split(".")[1:]:
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and _INDEX.fullmatch(key) and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, list) and key == "length":
            value = len(value)
        else:
            raise LookupError(f"the output {show(output)} has nothing at {path}")
    return value


def case_name(value: object) -> str | None:
    """A value as a switch compares it: `true`, `3`, or the string itself."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return msgspec.json.encode(value).decode() if isinstance(value, int | float) else None


def show(value: object) -> str:
    return one_line(msgspec.json.encode(value)[:1000].decode(errors="ignore"), 80)
