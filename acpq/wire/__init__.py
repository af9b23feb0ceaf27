"""The types that cross the broker and stay in its store.

A later release must read all that an earlier one wrote: add fields with defaults, rename nothing,
and raise `FORMAT` when an older program could misread what is written.
"""

from msgspec import Struct

FORMAT = 1


class Wire(Struct, frozen=True, omit_defaults=True):
    pass
