"""Keeping the garbage collector away from where it would find nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# New objects between two collections, where Python has 700.
_SELDOM = 50_000
_IN_DAEMON = 10_000


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects and no garbage, so they are not looked at, now or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def collect_seldom() -> None:
    """For a client, whose objects are mostly events that go as soon as they are shown."""
    gc.set_threshold(_SELDOM)


def collect_between_steps() -> None:
    """For a daemon. A step's objects have mostly gone by the time that so many are made."""
    gc.set_threshold(_IN_DAEMON)
