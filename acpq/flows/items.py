"""Reading the items that a user gives to a loop with `--each`."""

import json
import re
from typing import Annotated, Any, Literal

import msgspec

from acpq.errors import UsageError
from acpq.flows.paths import case_name, follow, show
from acpq.rules.items import MOST_LINKS
from acpq.util.jsontext import to_json
from acpq.util.limits import OUTPUT_BYTES
from acpq.util.text import inert, one_line, well_formed
from acpq.wire.items import MOST_ITEMS, ItemReport

_RESERVED_MEMBER = "acpq"
_LONGEST_KEY = 200
_LONGEST_TITLE = 200
_SPACE = re.compile(r"\s*")

_ShortText = Annotated[str, msgspec.Meta(max_length=_LONGEST_KEY)]
_Link = Annotated[str, msgspec.Meta(max_length=2000)]


class _ReservedMember(msgspec.Struct, forbid_unknown_fields=True):
    title: str | None = None
    links: Annotated[dict[_ShortText, _Link | None], msgspec.Meta(max_length=MOST_LINKS)] = {}
    revision: _ShortText | int | float | None = None
    state: Literal["open", "withdrawn", "finished"] = "open"


def parse_items(text: str, key_path: str) -> list[tuple[ItemReport, bytes]]:
    """Each item's report and its JSON. The text is a series of items, or of arrays of items."""
    items = [item for value in _values_in(text) for item in _as_list(value)]
    if len(items) > MOST_ITEMS:
        raise UsageError(f"there are {len(items):,} items, and the limit is {MOST_ITEMS:,}")
    found: dict[str, tuple[ItemReport, bytes]] = {}
    for number, item in enumerate(items, 1):
        what = f"item {number}"
        encoded, key = (
            to_json(item, what, OUTPUT_BYTES),
            key_in(item, key_path, what, "set --each-key"),
        )
        if key in found:
            raise UsageError(f"{what} repeats the key {key!r}; choose a unique --each-key")
        found[key] = report_of(item, key, what), encoded
    return list(found.values())


def key_in(item: object, path: str, what: str, advice: str) -> str:
    try:
        return as_key(follow(path, item), f"the key of {what}")
    except LookupError:
        raise UsageError(f"{what} has no key at {path}: {show(item)}; {advice}") from None


def as_key(value: object, what: str) -> str:
    """The number 7 and the string "7" are one key."""
    key = None if isinstance(value, bool) else case_name(value)
    if key is None:
        raise UsageError(f"{what} is {show(value)}; use a string or a number")
    is_plain = key == inert(well_formed(key)) and key.splitlines() == [key]
    if not is_plain or not key.strip() or len(key) > _LONGEST_KEY:
        raise UsageError(f"{what} is {key!r:.80}; use one line of 1 to {_LONGEST_KEY} characters")
    return key


def report_of(item: object, key: str, what: str) -> ItemReport:
    if not isinstance(item, dict) or _RESERVED_MEMBER not in item:
        return ItemReport(key)
    try:
        member = msgspec.convert(item[_RESERVED_MEMBER], _ReservedMember)
    except msgspec.ValidationError as error:
        raise UsageError(f'the member "{_RESERVED_MEMBER}" of {what} is wrong: {error}') from None
    return ItemReport(
        key,
        revision=case_name(member.revision),
        title=one_line(member.title or "", _LONGEST_TITLE) or None,
        links={name: link for name, link in member.links.items() if link},
        closure=None if member.state == "open" else member.state,
        is_tracked=True,
    )


def _values_in(text: str) -> list[Any]:
    decoder, values, position = json.JSONDecoder(), [], 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise UsageError(f"it is not JSON ({error.msg}: {where})") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"it cannot be read as JSON ({error})") from None
        values.append(value)
    return values


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
