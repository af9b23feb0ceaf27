"""What a preset forbids its roles, and what its screens compare the files with."""

from typing import Literal

from acpq.wire import Wire

Screen = Literal["secrets", "todo", "skipped_tests", "test_tamper"]


class Restrictions(Wire, frozen=True):
    """What a turn may not do, whatever the run's permissions allow."""

    read_only: bool = False
    disallowed_tools: tuple[str, ...] = ()  # as the preset names them
    is_untrusted: bool = False  # --approve-all does not hold for the turn


class CheckoutStart(Wire, frozen=True):
    """A checkout as it was before a preset's first turn."""

    path: str  # from the project's root, if the checkout is a nested repository
    head: str | None
    files: str  # the tree of the files on disk
    staged: str  # the tree of the index
    unreadable: tuple[str, ...] = ()
    # The tree and the HEAD that a worktree was stored with. Only those reach another worker.
    stored: tuple[str, str] | None = None


class UnscreenedWork(Wire, frozen=True):
    """A role loop whose changes since `start` have not passed these screens."""

    run: str
    origin: str  # as in `PresetState`
    screens: tuple[Screen, ...]
    start: tuple[CheckoutStart, ...]

    @property
    def name(self) -> str:
        return f"{self.run} {self.origin}"
