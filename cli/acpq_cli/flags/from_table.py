"""Making a group of flags from the rows of a table of options."""

from collections.abc import Callable, Iterable
from keyword import iskeyword
from typing import Annotated, Any, Literal, TypeVar, get_origin

from acpq.config.option_spec import OptionSpec
from acpq_cli.parsing.parameters import Option

T = TypeVar("T")

_METAVARS = {int: "N", float: "USD"}


def with_flags(rows: Iterable[OptionSpec]) -> Callable[[type[T]], type[T]]:
    """Add a field to a class for each row that has a flag. It goes below `@dataclass`."""

    def add_fields(group: type[T]) -> type[T]:
        made = {}
        for row in rows:
            if row.help:
                made[field_of(row)] = _annotation(row)
                setattr(group, field_of(row), False if _is_plain_switch(row) else None)
        group.__annotations__ |= made
        return group

    return add_fields


def values_in(group: object, rows: Iterable[OptionSpec]) -> dict[str, Any]:
    """Each row's value as it was written, by keyword. A flag that was left out gives None."""
    values = {}
    for row in rows:
        if row.help:
            value = getattr(group, field_of(row))
            values[row.name] = (value or None) if _is_plain_switch(row) else value
    return values


def field_of(row: OptionSpec) -> str:
    name = row.flag[2:].replace("-", "_")
    return row.name if iskeyword(name) else name


def _is_plain_switch(row: OptionSpec) -> bool:
    return row.kind is bool and not row.negatable


def _annotation(row: OptionSpec) -> Any:
    if _is_plain_switch(row):
        return Annotated[bool, Option(*row.flags or [row.flag], help=row.help)]
    if row.kind is bool or get_origin(row.kind) is Literal:
        return Annotated[row.kind | None, Option(*row.flags, help=row.help)]
    kind = row.flag_type or (row.kind if row.kind in _METAVARS else str)
    metavar = row.metavar or ("DURATION" if row.is_duration else _METAVARS.get(kind, "TEXT"))
    option = Option(*row.flags, help=row.help, metavar=metavar, show_default=False)
    return Annotated[kind | None, option]
