"""Finding the JSON in an agent's reply, among prose and fences."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar, overload

import msgspec

T = TypeVar("T")

_FENCE = re.compile(r"^[ \t]*```[^\n`]*\n", re.MULTILINE)
_OPENING = re.compile(r"[{\[]")
# Each failed parse may read to the end of the reply, so their number is bounded.
_FALSE_STARTS = 200


@overload
def extract_json(text: str) -> Any: ...
@overload
def extract_json(text: str, shape: type[T]) -> T: ...
@overload
def extract_json(text: str, shape: object) -> Any: ...
def extract_json(text: str, shape: Any = Any) -> Any:
    """The JSON value of that shape in a text. Raises ValueError if there is none.

    The whole text is tried first, then fenced blocks, then objects and then arrays in the prose,
    each from the last to the first, since an answer follows its drafts.
    """
    complaint = None
    for candidate in _candidates(text):
        try:
            return msgspec.json.decode(candidate, type=shape)
        except msgspec.ValidationError as error:
            complaint = complaint or (str(error) if _is_json(candidate) else None)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            continue
    raise ValueError(complaint or "it holds no JSON")


def final_object(text: str) -> dict[str, Any] | None:
    """The JSON object that ends a text, in a fence or not. A draft or a quotation is not taken."""
    found = list(_in_prose(text))
    if not found or not text.rstrip().removesuffix("```").rstrip().endswith(found[-1]):
        return None
    value = json.loads(found[-1])
    return value if isinstance(value, dict) else None


def request_for(shape: object) -> str:
    schema = msgspec.json.encode(msgspec.json.schema(shape)).decode()
    return (
        "End your reply with one JSON value, in a ```json fence, that fits this JSON Schema:\n\n"
        f"```json\n{schema}\n```"
    )


def _candidates(text: str) -> Iterator[str]:
    yield text
    yield from reversed(_FENCE.split(text + "\n")[1::2])
    yield from sorted(_in_prose(text), key=lambda found: found[0] == "{")[::-1]


def _in_prose(text: str) -> Iterator[str]:
    decoder, position, false_starts = json.JSONDecoder(), 0, 0
    while false_starts < _FALSE_STARTS and (opening := _OPENING.search(text, position)):
        try:
            position = decoder.raw_decode(text, opening.start())[1]
        except (ValueError, RecursionError) as error:
            # Skip the broken value: JSON nested inside it is not an answer.
            position = max(getattr(error, "pos", 0), opening.end())
            false_starts += position - opening.start() > 2 or len(text) > 100_000
        else:
            yield text[opening.start() : position]


def _is_json(candidate: str) -> bool:
    with suppress(msgspec.DecodeError, RecursionError):
        msgspec.json.decode(candidate)
        return True
    return False
