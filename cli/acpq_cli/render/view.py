"""The base of the renderers of a run. It shows only what a person must not miss."""

from collections.abc import Iterator
from contextlib import contextmanager

from acpq.client.runs.handle import RunHandle
from acpq.history.views import RunSummary
from acpq.wire.events import Event
from acpq.wire.run_events import NoticeEvent, StderrEvent, StepFinishedEvent
from acpq_cli.render.streams import err, notice


class RunRenderer:
    def show(self, event: Event) -> None:
        if event.is_update:
            return
        if isinstance(body := event.body, NoticeEvent):
            notice(body.message)
        elif isinstance(body, StderrEvent):
            err.write(body.text, "dim")
        elif isinstance(body, StepFinishedEvent) and body.outcome == "lost":
            notice(
                f"attempt {event.attempt} of {event.node} was lost: {body.error}. "
                "It is repeated, and so may be what it had done"
            )

    @contextmanager
    def showing(self) -> Iterator[None]:
        """Entered before the first event, and left after the last."""
        yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Entered while the user is asked a question on the terminal."""
        yield

    async def conclude(self, handle: RunHandle, run: RunSummary) -> None:
        """Called after the last event, and before the line that reports a failure."""
