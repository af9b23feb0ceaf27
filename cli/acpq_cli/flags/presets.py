"""The flags that change a preset's settings for one run."""

from dataclasses import dataclass
from typing import Annotated, Any

from acpq_cli.flags.common import text
from acpq_cli.parsing.parameters import Option


@dataclass
class PresetFlags:
    iterations: Annotated[
        int | None,
        text("Stop after this many turns.", "-i", "--iterations", "--max-iterations", metavar="N"),
    ] = None
    assignments: Annotated[
        list[str] | None, text("Override a setting; repeatable.", "--set", metavar="KEY=VALUE")
    ] = None
    profiles: Annotated[
        list[str] | None,
        text("Add to the roles' prompts; repeatable.", "--profile", metavar="repo:NAME|user:NAME"),
    ] = None
    no_default_profiles: Annotated[
        bool, Option("--no-default-profiles", help="Leave out those of profiles.default.")
    ] = False

    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        if self.assignments:
            from acpq.presets.loading.sources import parse_assignment

            settings |= map(parse_assignment, self.assignments)
        if self.iterations is not None:
            settings["event_loop.max_iterations"] = self.iterations
        if self.profiles:
            settings["profiles.extra"] = self.profiles
        if self.no_default_profiles:
            settings["profiles.default"] = []
        return settings
