"""The types that cross the broker and stay in its store.

A later release must read all that an earlier one wrote: add fields with defaults, and raise
`FORMAT` when an older program could misread what is written. Tags are spelled out, and a field that
is renamed in Python keeps its stored name with `field(name=)`. `tests/compatibility` pins both.
"""

from msgspec import Struct

FORMAT = 2


class Wire(Struct, frozen=True, omit_defaults=True):
    pass
