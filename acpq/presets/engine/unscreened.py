"""Where the screens of a directory begin, if earlier loops there did not complete. No I/O."""

from collections.abc import Container, Sequence

from msgspec.structs import replace

from acpq.wire.preset_checks import Screen, UnscreenedWork
from acpq.wire.presets import Preset


def screens_of(preset: Preset) -> tuple[Screen, ...]:
    return tuple(each.screen for each in preset.acceptance if each.screen)


def oldest_for(entries: Sequence[UnscreenedWork], preset: Preset) -> UnscreenedWork | None:
    """The first work that still has to pass one of this preset's screens."""
    return next((each for each in entries if set(each.screens) & set(screens_of(preset))), None)


def taken_over(
    entries: Sequence[UnscreenedWork], own: UnscreenedWork, ended: Container[str]
) -> list[UnscreenedWork]:
    """The entries less what `own` screens too. `ended` has the names of loops that are over.

    A loop that is under way keeps its entry, since it may yet change files.
    """
    left = []
    for entry in entries:
        if entry.name == own.name or (entry.name in ended and entry.start == own.start):
            entry = replace(entry, screens=tuple(s for s in entry.screens if s not in own.screens))
        left += [entry] if entry.screens else []
    return left
