"""A worktree's set-up command as text: the command, its output, and how it ended."""

from acpq.history.reports import step_label
from acpq.util.durations import format_duration
from acpq.util.text import one_line
from acpq.wire.events import Event
from acpq.wire.run_events import LogEvent, SetupFinishedEvent, SetupStartedEvent, StepFinishedEvent
from acpq_cli.render.formats import STATUS_STYLES, dotted
from acpq_cli.render.streams import err

_LONGEST_LINE = 4000


class SetupLines:
    def __init__(self) -> None:
        self._unfinished_lines: dict[str | None, str] = {}  # by branch, while its command runs

    def show(self, event: Event) -> bool:
        """False if the event is not about a set-up command."""
        body = event.body
        if isinstance(body, SetupStartedEvent):
            self._unfinished_lines[event.branch] = ""
            self._say(event, f"$ {one_line(body.command)}\n")
        elif event.branch not in self._unfinished_lines:
            return False
        elif isinstance(body, LogEvent):
            self._say(event, body.text)
        elif isinstance(body, SetupFinishedEvent):
            self._say(event, "\n")
            del self._unfinished_lines[event.branch]
            ending = f"{step_label('setup', event.branch, event.label)} {body.outcome}"
            took = format_duration(body.seconds)
            err.line(dotted(ending, took), STATUS_STYLES.get(body.outcome, ""))
        else:
            if isinstance(body, StepFinishedEvent):  # The attempt was lost.
                del self._unfinished_lines[event.branch]
            return False
        return True

    def _say(self, event: Event, text: str) -> None:
        *lines, rest = (self._unfinished_lines[event.branch] + text).split("\n")
        if len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], ""
        self._unfinished_lines[event.branch] = rest
        for line in filter(str.strip, lines):
            err.line(f"  {step_label('setup', event.branch, event.label)} │ {line}", "dim")
