"""Choosing the renderer for a run."""

import os

from acpq.config.settings import Format
from acpq.wire.events import Event
from acpq.wire.graph import PRESET
from acpq.wire.kinds import run_traits
from acpq_cli.render.streams import err, out
from acpq_cli.render.turns import JsonTurnRenderer, QuietTurnRenderer, ReadFilter, TextTurnRenderer
from acpq_cli.render.view import RunRenderer


class EventLines(RunRenderer):
    def __init__(self, suppress_reads: bool) -> None:
        self._reads = ReadFilter() if suppress_reads else None

    def show(self, event: Event) -> None:
        out.json(self._reads.apply(event) if self._reads else event)
        super().show(event)


def view_for(kind: str, chosen: Format, suppress_reads: bool) -> RunRenderer:
    if chosen == "events":
        return EventLines(suppress_reads)
    if run_traits(kind).is_turn:
        if chosen == "quiet":
            return QuietTurnRenderer()
        return (
            JsonTurnRenderer(suppress_reads)
            if chosen == "json"
            else TextTurnRenderer(suppress_reads)
        )
    if kind == PRESET and chosen == "text":
        from acpq_cli.render.presets import TextPresetRenderer

        return TextPresetRenderer()
    if chosen == "text" and err.is_terminal and os.environ.get("TERM") != "dumb":
        from acpq_cli.render.tree import LiveFlowRenderer

        return LiveFlowRenderer()
    from acpq_cli.render.flows import JsonFlowRenderer, QuietFlowRenderer, TextFlowRenderer

    return {"text": TextFlowRenderer, "quiet": QuietFlowRenderer, "json": JsonFlowRenderer}[
        chosen
    ]()
