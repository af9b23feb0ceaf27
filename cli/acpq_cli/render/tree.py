"""A flow on a terminal: a live tree of running branches, below the lines of finished steps."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from itertools import islice

from rich.console import Console, Group
from rich.live import Live
from rich.segment import Segment, Segments
from rich.text import Text

from acpq.util.durations import format_duration
from acpq.util.text import counted, inert, one_line
from acpq.wire.events import Event
from acpq.wire.outcomes import Usage
from acpq.wire.run_events import (
    AnswerRefusedEvent,
    BranchFinishedEvent,
    NoticeEvent,
    StderrEvent,
    StepFinishedEvent,
)
from acpq_cli.render.flows import TextFlowRenderer
from acpq_cli.render.formats import STATUS_STYLES, dotted, usage_cost
from acpq_cli.render.progress import BranchProgress, FlowProgress, ForkProgress
from acpq_cli.render.streams import err

_FRAME_SECONDS = 0.1
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MARKS = {"queued": "·", "held": "·", "asking": "?", "backing off": "↻"}
_BAR_CELLS = 24
_MOST_ROWS = 20
# Of a larger fork, only the branches that fail are left on the screen.
_LISTED_BRANCHES = 50


class LiveFlowRenderer(TextFlowRenderer):
    def __init__(self) -> None:
        super().__init__()
        self._progress = FlowProgress()
        self._terminal = err.file
        self._console = Console(file=err.file)
        self._live: Live | None = None
        self._above = StringIO()
        self._lock = threading.Lock()

    def show(self, event: Event) -> None:
        with self._lock:
            if isinstance(body := event.body, BranchFinishedEvent):
                self._list_branch(event, body.outcome)
            elif not event.branch or _is_trouble(event):
                super().show(event)
            self._progress.see(event)

    @contextmanager
    def showing(self) -> Iterator[None]:
        # A thread, so that the clocks go on while no event comes.
        over = threading.Event()

        def animate() -> None:
            while not over.wait(_FRAME_SECONDS):
                with self._lock:
                    self._draw()

        self._start()
        threading.Thread(target=animate, daemon=True).start()
        try:
            yield
        finally:
            over.set()
            self._stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._stop()
        try:
            yield
        finally:
            self._start()

    def _start(self) -> None:
        with self._lock:
            err.file = self._above
            self._live = Live(
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()

    def _stop(self) -> None:
        with self._lock:
            if self._live:
                self._live.stop()
            self._live, err.file = None, self._terminal
            self._terminal.write(self._take_above())
            self._terminal.flush()

    def _take_above(self) -> str:
        text = self._above.getvalue()
        self._above = StringIO()
        err.file = self._above if self._live else self._terminal
        return text

    def _draw(self) -> None:
        if self._live is None:
            return
        now, progress = time.time(), self._progress
        room = min(_MOST_ROWS, max(self._console.height - 3, 1))
        rows = list(islice(_rows(progress.root, "", "", "", now, room), room))
        steps = counted(progress.steps, "step")
        took = _clock(now - (progress.root.opened or now))
        rows.append(_row((dotted(steps, took, _cost(progress.usage)), "dim")))
        self._live.update(Group(*rows))
        if above := self._take_above():
            # The text is already escaped and styled.
            self._console.print(Segments([Segment(above)]), crop=False, end="")
        else:
            self._live.refresh()

    def _list_branch(self, event: Event, outcome: str) -> None:
        branch_id = event.branch or ""
        branch, parent = (
            self._progress.branch(branch_id, event.time),
            self._progress.parent(branch_id),
        )
        fork = parent.fork
        if not fork or fork.is_subflow or parent is not self._progress.root:
            return
        if fork.count <= _LISTED_BRANCHES or outcome not in ("ok", "cancelled"):
            name = f"  {_title(branch_id, branch, branch.item or branch.node)} {outcome}"
            took, cost = format_duration(event.time - branch.opened), _cost(branch.usage)
            err.line(dotted(name, took, cost), STATUS_STYLES.get(outcome, ""))


def _is_trouble(event: Event) -> bool:
    if isinstance(body := event.body, StepFinishedEvent):
        return body.outcome in ("failed", "timed_out", "lost")
    return isinstance(body, NoticeEvent | StderrEvent | AnswerRefusedEvent)


def _rows(
    branch: BranchProgress, label: str, lead: str, indent: str, now: float, room: int
) -> Iterator[Text]:
    is_running = branch.state == "running"
    mark = (
        _SPINNER[int(now / _FRAME_SECONDS) % len(_SPINNER)] if is_running else _MARKS[branch.state]
    )
    facts = dotted(
        None if is_running else branch.state,
        f"attempt {branch.attempt}" if branch.attempt > 1 else None,
        _clock(now - (branch.since or now)),
        _cost(branch.usage) if label else None,
    )
    last_words = branch.activity.strip().rpartition("\n")[2]
    yield _row(
        (lead, "dim"),
        (f"{mark} ", "cyan" if is_running else "yellow"),
        (label, ""),
        (f"{branch.node} ", "bold"),
        *(_bar(branch.fork) if branch.fork and not branch.fork.is_subflow else ()),
        (facts, "dim"),
        (f"  {one_line(last_words)}", "dim italic"),
    )
    # Show active branches first, since hundreds may be queued.
    children = sorted(
        branch.children.items(), key=lambda child: child[1].state in ("queued", "held")
    )
    shown = children if len(children) < room else children[: max(room - 2, 0)]
    for position, (child_id, child) in enumerate(shown, 1):
        is_last = position == len(children)
        is_item = branch.fork and not branch.fork.is_subflow
        name = _title(child_id, child, one_line(child.item or "", 30)) + " " if is_item else ""
        stem, below = ("└ ", "  ") if is_last else ("├ ", "│ ")
        yield from _rows(
            child, name, indent + stem, indent + below, now, max(room // len(shown), 1)
        )
    if hidden := len(children) - len(shown):
        yield _row((f"{indent}└ {hidden:,} more", "dim"))


def _bar(fork: ForkProgress) -> list[tuple[str, str]]:
    full = _BAR_CELLS * fork.done // max(fork.count, 1)
    return [
        ("━" * full, "green"),
        ("─" * (_BAR_CELLS - full), "dim"),
        (f" {fork.done:,}/{fork.count:,} ", ""),
        (f"{fork.failed:,} failed " if fork.failed else "", "red"),
    ]


def _cost(usage: Usage) -> str:
    return usage_cost(usage) if usage.cost else ""


def _row(*parts: tuple[str, str]) -> Text:
    return Text.assemble(
        *((inert(text), style) for text, style in parts), no_wrap=True, overflow="ellipsis"
    )


def _title(branch_id: str, branch: BranchProgress, item: str) -> str:
    return f"[{branch.key}]" if branch.key else f"[{branch_id.rpartition('.')[2]}] {item}".strip()


def _clock(seconds: float) -> str:
    return format_duration(int(seconds)) if seconds >= 1 else "0s"
