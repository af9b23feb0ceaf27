"""A loop's own flags. With a run's flags, they are also the keys of a loops file."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from acpq.client.loops.options import OWN_LOOP_OPTIONS, LoopOptions
from acpq_cli.flags.common import OutputFlags, RunFlags, text
from acpq_cli.flags.from_table import values_in, with_flags
from acpq_cli.flags.presets import PresetFlags


@dataclass
@with_flags(OWN_LOOP_OPTIONS.values())
class LoopFlags(PresetFlags):
    max_steps: Annotated[int | None, text("For each run of a flow. [100000]", metavar="N")] = None

    if TYPE_CHECKING:  # The flags from the table that are read by name.
        flow: Path | None = None
        preset: str | None = None

    def options(
        self, flags: RunFlags, output: OutputFlags, *, attended: bool, **more: Any
    ) -> LoopOptions:
        own = flags.read(values_in(self, OWN_LOOP_OPTIONS.values()), OWN_LOOP_OPTIONS)
        own |= {"settings": self.settings() or None, "max_steps": self.max_steps}
        return cast(LoopOptions, {**flags.options(output, attended=attended), **own, **more})
