"""Users' values as JSON, within the limits."""

import json
import math
from typing import Any

import msgspec

from acpq.errors import UsageError
from acpq.util.limits import JSON_DEPTH, check_size


def to_json(value: object, what: str, limit: int) -> bytes:
    try:
        plain = msgspec.to_builtins(value, str_keys=True)
        encoded = msgspec.json.encode(plain)
    except RecursionError as error:
        raise _too_deep(what) from error
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 30, 0) : error.end + 10]
        raise UsageError(f"{what} is not UTF-8 in {near!a}; correct that") from error
    except (TypeError, ValueError, OverflowError, msgspec.MsgspecError) as error:
        raise UsageError(
            f"{what} is not JSON: {error}; use dicts, lists, strings, numbers or structs"
        ) from error
    check_size(what, len(encoded), limit)
    if b"null" in encoded or may_be_too_deep(encoded):
        check_shape(plain, what)
    return encoded


def pretty_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()


def from_json(text: str, what: str) -> Any:
    """Parse JSON that a person wrote. Errors give the line and column."""
    try:
        value = json.loads(text)
    except RecursionError as error:
        raise _too_deep(what) from error
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{what} is not valid JSON: {error.msg} at line {error.lineno}, "
            f"column {error.colno}; correct it"
        ) from error
    except ValueError as error:
        raise UsageError(f"{what} is not valid JSON: {error}") from error
    check_shape(value, what)
    return value


def may_be_too_deep(encoded: bytes) -> bool:
    has_room = len(encoded) > 2 * JSON_DEPTH
    return has_room and encoded.count(b"[") + encoded.count(b"{") > JSON_DEPTH


def check_shape(value: object, what: str) -> None:
    """Refuse deep nesting, and the numbers that encoding would silently turn into null."""
    level = [value]
    for _ in range(JSON_DEPTH + 1):
        containers = []
        for item in level:
            if isinstance(item, dict | list | tuple):
                containers.append(item.values() if isinstance(item, dict) else item)
            elif isinstance(item, float) and not math.isfinite(item):
                raise UsageError(f"{what} is not JSON: it holds {item}; use null or a string")
        if not containers:
            return
        level = [item for container in containers for item in container]
    raise _too_deep(what)


def _too_deep(what: str) -> UsageError:
    return UsageError(f"{what} is nested past the limit of {JSON_DEPTH} levels; flatten it")
