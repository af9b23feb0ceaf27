"""A call that is made after a delay, or sooner on request, unless its block ends first."""

import asyncio
from collections.abc import Callable
from typing import Self


class DelayedCall:
    """A timer costs far less than a task that sleeps and is then cancelled."""

    def __init__(self, call: Callable[[], None], seconds: float) -> None:
        self.was_made = False
        self._call = call
        self._timer = asyncio.get_running_loop().call_later(seconds, self.make_now)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def make_now(self) -> None:
        if not self.was_made:
            self.was_made = True
            self._call()
