"""The flags that change a preset's settings for one run."""

from dataclasses import dataclass
from typing import Annotated, Any

from acpq_cli.flags.common import text


@dataclass
class PresetFlags:
    iterations: Annotated[
        int | None,
        text("Stop after this many turns.", "-i", "--iterations", "--max-iterations", metavar="N"),
    ] = None
    assignments: Annotated[
        list[str] | None, text("Override a setting; repeatable.", "--set", metavar="KEY=VALUE")
    ] = None

    def settings(self) -> dict[str, Any]:
        if self.iterations is None and not self.assignments:
            return {}
        from acpq.presets.loading.sources import parse_assignment

        settings = dict(map(parse_assignment, self.assignments or ()))
        if self.iterations is not None:
            settings["event_loop.max_iterations"] = self.iterations
        return settings
