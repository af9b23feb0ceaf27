"""A run's steps and what each said, folded from its events. No I/O."""

import msgspec

from acpq.acp.frames import as_object
from acpq.wire.events import Event
from acpq_cli.dashboard.transcript import Transcript, as_text


class TimelineStep(msgspec.Struct, omit_defaults=True):
    """One attempt."""

    index: int
    node: str
    branch: str
    ordinal: int
    attempt: int
    graph: str  # a subflow's key; empty for the run's own graph
    queued: float
    state: str  # queued, running, waiting, or its outcome
    version: int = 0  # the cursor of its latest event
    item: str = ""
    worker: str = ""
    started: float | None = None
    ended: float | None = None
    cost: float = 0.0
    estimated_cost: float | None = None
    kept: bool = False
    activity: str = ""


class RunTimeline:
    def __init__(self) -> None:
        self.cursor = 0
        self.is_over = False
        self.steps: list[TimelineStep] = []
        self.transcripts: list[Transcript] = []
        self._attempts: dict[tuple[str, int | None, int | None], TimelineStep] = {}
        self._subflows: dict[str, str] = {}  # by the start of their branches' ids
        self._items: dict[str, str] = {}

    @property
    def files(self) -> list[str]:
        return sorted({path for transcript in self.transcripts for path in transcript.files})

    def changed(self, since: int) -> list[TimelineStep]:
        steps = [step for step in self.steps if step.version > since]
        for step in steps:
            step.activity = self.transcripts[step.index].last_words
        return steps

    def see(self, event: Event) -> None:
        self.cursor = event.cursor
        if event.type == "run_finished":
            self.is_over = True
            for step in (step for step in self.steps if step.ended is None):
                step.state, step.ended, step.version = "cancelled", event.time, event.cursor
        elif event.type == "forked":
            if subflow := event.data.get("subflow"):
                self._subflows[f"{event.branch}/{event.step}".lstrip("/")] = subflow
                self._advance(self._step_of(event), event)
        elif event.node and event.branch is not None:
            step = self._step_of(event)
            if event.type == "update":  # Nearly all are.
                step.version = event.cursor
                self.transcripts[step.index].see_update(as_object(event.data.get("update")))
            else:
                self._advance(step, event)
                _transcribe(self.transcripts[step.index], event)

    def _step_of(self, event: Event) -> TimelineStep:
        branch = event.branch or ""
        if (step := self._attempts.get(key := (branch, event.step, event.attempt))) is None:
            step = self._attempts[key] = TimelineStep(
                index=len(self.steps),
                node=event.node or "",
                branch=branch,
                ordinal=event.step or 0,
                attempt=event.attempt or 1,
                graph=self._graph_of(branch),
                queued=event.time,
                state="queued",
                item=self._items.get(branch, ""),
            )
            self.steps.append(step)
            self.transcripts.append(Transcript())
        return step

    def _graph_of(self, branch: str) -> str:
        while branch:
            if subflow := self._subflows.get(branch.rpartition(".")[0]):
                return subflow
            branch = branch.rpartition("/")[0]
        return ""

    def _advance(self, step: TimelineStep, event: Event) -> None:
        data, step.version = event.data, event.cursor
        match event.type:
            case "step_queued":
                step.state, step.ended = "queued", None
            case "step_started":
                step.state, step.worker = "running", data.get("worker", "")
                step.started = step.started or event.time
                if "item" in data:
                    step.item = self._items[step.branch] = data["item"].strip('"')
            case "permission" | "forked" if step.ended is None:
                step.state = "running"
            case "permission_asked" | "checkpoint":
                step.state = "waiting"
            case "spent":
                step.cost = data["cost"]
            case "step_finished":
                step.state, step.ended, step.kept = data["outcome"], event.time, "kept" in data
                step.cost = 0.0 if step.kept else data["usage"].get("cost", 0.0)
                step.estimated_cost = data["usage"].get("estimatedCost")


def _transcribe(transcript: Transcript, event: Event) -> None:
    data = event.data
    match event.type:
        case "frame":
            transcript.see_frame(as_object(data.get("frame")))
        case "log" | "stderr":
            transcript.write("log", data["text"])
        case "step_held":
            transcript.add("note", f"Held by the limit {data.get('limit', 'of its fork')}")
        case "permission_asked":
            transcript.add("note", f"Asks permission: {data['title']}")
        case "permission":
            how = "Allowed" if data["allowed"] else "Denied"
            transcript.add("note", f"{how} by {data['by']}: {data['title']}")
        case "answer_given":
            transcript.add("note", f"Answered by {data['by']}")
        case "answer_refused":
            transcript.add("error", data["error"])
        case "notice":
            transcript.add("note", data["message"])
        case "event_emitted" | "event_refused":
            how = "Emitted" if event.type == "event_emitted" else "Was refused"
            transcript.add("note", f"{how} {data['topic']}: {data.get('payload', '')}")
        case "step_paused" | "step_finished":
            if "error" in data:
                transcript.add("error", data["error"])
            elif data.get("output") not in (None, "") and not transcript.has_said(data["output"]):
                transcript.add("output", as_text(data["output"]))
