"""A loop's own flags. With a run's flags, they are also the keys of a loops file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, cast

from acpq.client.loops.options import LoopOptions
from acpq.wire.loops import Overlap
from acpq_cli.flags.common import OutputFlags, RunFlags, duration, text
from acpq_cli.flags.presets import PresetFlags
from acpq_cli.parsing.parameters import Option


@dataclass
class LoopFlags(PresetFlags):
    interval: Annotated[str | None, duration("Run at once, then this long after each run.")] = None
    cron: Annotated[str | None, text("Five fields, or six with seconds.", metavar="EXPR")] = None
    at: Annotated[str | None, text("Once: 09:30 or 2031-03-01T09:30.", metavar="TIME")] = None
    tz: Annotated[str | None, text("The time zone. [this host's]", metavar="ZONE")] = None
    jitter: Annotated[str | None, duration("Delay each tick by up to this.")] = None
    flow: Annotated[Path | None, text("Run this in place of a prompt.", metavar="FLOW.py")] = None
    preset: Annotated[
        str | None, text("Run this, with the prompt as its objective.", metavar="PRESET")
    ] = None
    session: Annotated[
        str | None, text("Keep the conversation.", "-s", "--session", metavar="NAME")
    ] = None
    max: Annotated[int | None, text("End after this many runs.", metavar="N")] = None
    until: Annotated[str | None, text("End once a reply holds this.")] = None
    until_regex: Annotated[str | None, text("End once a reply matches.", metavar="REGEX")] = None
    until_cmd: Annotated[str | None, text("End once this exits 0.", metavar="CMD")] = None
    if_cmd: Annotated[
        str | None, text("Skip a tick unless this exits 0.", "--if", metavar="CMD")
    ] = None
    overlap: Annotated[
        Overlap | None, Option(help="What a tick does while a run is going. [skip]")
    ] = None
    catch_up: Annotated[int | None, text("Missed ticks to make up for. [1]", metavar="N")] = None
    run_timeout: Annotated[str | None, duration("For each run; --timeout is the loop's.")] = None
    run_budget: Annotated[
        float | None, text("For each run; --budget is the loop's.", metavar="USD")
    ] = None
    daily_budget: Annotated[float | None, text("For each day.", metavar="USD")] = None
    max_failures: Annotated[
        int | None, text("Pause after this many in a row; 0 is never. [5]", metavar="N")
    ] = None
    fallback: Annotated[
        str | None, text("Use this while the agent is out of quota.", metavar="AGENT")
    ] = None
    backoff: Annotated[str | None, duration("The first wait when out of quota. [1m]")] = None
    on_failure: Annotated[str | None, text("Run after each failed run.", metavar="CMD")] = None
    on_done: Annotated[str | None, text("Run after each completed run.", metavar="CMD")] = None
    cmd_timeout: Annotated[str | None, duration("For each of these commands. [10m]")] = None
    max_steps: Annotated[int | None, text("For each run of a flow. [100000]", metavar="N")] = None

    def options(
        self, flags: RunFlags, output: OutputFlags, *, attended: bool, **more: Any
    ) -> LoopOptions:
        if self.fallback and self.fallback.replace("-", "").isalnum():
            # A misspelt name would otherwise come to light only when the quota is gone.
            replace(flags, agent=None, agent_name=self.fallback).chosen_agent()

        own = {name: value for name, value in vars(self).items() if not hasattr(PresetFlags, name)}
        own["settings"] = self.settings() or None
        return cast(LoopOptions, {**flags.options(output, attended=attended), **own, **more})
