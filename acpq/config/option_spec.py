"""One row of a table of options: what the row says, and how a value is checked and stored."""

import math
from collections.abc import Mapping
from datetime import timedelta
from functools import reduce
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from msgspec import Struct
from msgspec.structs import replace

from acpq.errors import UsageError, suggest
from acpq.util.durations import parse_duration
from acpq.util.text import one_line
from acpq.wire.options import SessionSetup

S = TypeVar("S", bound=Struct)


class OptionSpec(NamedTuple):
    """What an option's type does not say.

    The type decides how a value is read and checked. A `bool` is a switch, a `Literal` a choice,
    an `int` a count and a `float` US dollars. A `Duration` is stored as seconds.
    """

    help: str = ""  # Without help no flag is made. A command may still declare its own.
    metavar: str = ""
    flags: tuple[str, ...] = ()  # if not just --the-name
    flag_type: Any = None  # if not the option's type, or text
    negatable: bool = False  # The switch also has a --no- form.
    may_be_empty: bool = False
    least: int = 1
    most: int = 1 << 53
    excludes: tuple[str, ...] = ()
    stored: str | None = ""  # a dotted path, if not the name; None if no one field has the value
    setting: bool | str = False  # Whether a setting gives the default, or its name if that differs.
    default: Any = None  # of that setting
    defines_task: bool = False  # A key is refused if its run has another value.
    name: str = ""  # `table_of` fills in these two.
    kind: Any = None

    @property
    def flag(self) -> str:
        return long_flag(self.name, self.flags)

    @property
    def setting_name(self) -> str:
        return self.setting if isinstance(self.setting, str) else self.name

    @property
    def is_duration(self) -> bool:
        return timedelta in get_args(self.kind)

    @property
    def switches(self) -> list[str]:
        """The spellings of its flag, if that takes no value."""
        if self.kind is not bool or not self.help:
            return []
        return [self.flag, f"--no-{self.flag[2:]}"] if self.negatable else [self.flag, *self.flags]

    def check(self, value: Any) -> None:
        advice = None
        if self.is_duration:
            parse_duration(value, self.flag)
        elif get_origin(self.kind) is Literal and value not in get_args(self.kind):
            advice = suggest(str(value), get_args(self.kind))
        elif self.kind is int and not (type(value) is int and self.least <= value <= self.most):
            end = f"to {self.most:,}" if self.most < 1 << 31 else "up"
            advice = f"give a whole number from {self.least} {end}"
        elif self.kind is float:
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            advice = None if is_number and 0 < value < math.inf else "give US dollars, more than 0"
        if advice:
            raise self.refusal(value, advice)

    def refusal(self, value: object, advice: str) -> UsageError:
        return UsageError(f"{self.flag} cannot be {one_line(repr(value), 80)}; {advice}")

    def read(self, record: Struct) -> Any:
        """The option's value in a stored record."""
        return reduce(getattr, self._path, record)

    def write(self, record: S, value: object) -> S:
        """A copy of a stored record, with the option set to this value."""
        return _replace_at(record, self._path, value)

    @property
    def _path(self) -> list[str]:
        if self.stored:
            return self.stored.split(".")
        return ["setup", self.name] if self.name in SessionSetup.__struct_fields__ else [self.name]


OptionTable = Mapping[str, OptionSpec]


def long_flag(name: str, flags: tuple[str, ...]) -> str:
    """The spelling that messages and loops files use."""
    return next((flag for flag in flags if flag.startswith("--")), "--" + name.replace("_", "-"))


def without_none(kind: Any) -> Any:
    if get_origin(kind) not in (Union, UnionType):
        return kind
    return Union[tuple(each for each in get_args(kind) if each is not NoneType)]  # noqa: UP007


def table_of(options: type) -> OptionTable:
    """The rows of a TypedDict whose fields are each annotated with an `OptionSpec`."""
    rows = {name: get_args(hint) for name, hint in options.__annotations__.items()}
    return {
        name: spec._replace(name=name, kind=without_none(kind))
        for name, (kind, spec) in rows.items()
    }


def checked(table: OptionTable, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that are not None. Raises UsageError for a wrong name, value or pair."""
    given = {name: value for name, value in keywords.items() if value is not None}
    for name, value in given.items():
        if name not in table:
            raise UsageError(f"there is no option {name!r}; {suggest(name, table)}")
        table[name].check(value)
    chosen = [name for name, value in given.items() if value is not False]
    for name in chosen:
        if other := next((each for each in table[name].excludes if each in chosen), None):
            pair = f"{table[name].flag} and {table[other].flag}"
            raise UsageError(f"{pair} exclude each other; keep one")
    return given


def rivals_of(table: OptionTable, name: str) -> set[str]:
    """The options that cannot be given together with this one, whichever row says so."""
    return {*table[name].excludes, *(row.name for row in table.values() if name in row.excludes)}


def store_values(table: OptionTable, record: S, values: Mapping[str, Any]) -> S:
    """A copy of `record` with each value in its field. The other fields keep their defaults."""
    for row in table.values():
        if row.stored is None:
            continue
        value = values.get(row.name, default := row.read(record))
        if row.is_duration and value is not None:
            value = parse_duration(value, row.flag)
            # A field whose default is None has that for "no limit", and the others have 0.
            value = value or (None if default is None else value)
        if value is not default:
            record = row.write(record, value)
    return record


def _replace_at(record: S, path: list[str], value: object) -> S:
    first, *rest = path
    inner = _replace_at(getattr(record, first), rest, value) if rest else value
    return replace(record, **{first: inner})
