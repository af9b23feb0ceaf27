"""Safe access to JSON-RPC frames, whose sender may not follow the schema."""

from typing import Any

Json = dict[str, Any]


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def dig(value: object, *path: str) -> Any:
    for name in path:
        value = as_object(value).get(name)
    return value
