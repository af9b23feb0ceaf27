"""The streams, and what each one holds."""

from typing import Any, NamedTuple

from acpq.wire import FORMAT

DESCRIPTION_PREFIX = "acpq format "


class Stream(NamedTuple):
    word: str
    is_queue: bool = False  # a message is deleted when it is acknowledged
    keeps_last: bool = False  # a subject holds one message

    @property
    def name(self) -> str:
        return f"ACPQ_{self.word.upper()}"

    def subject(self, key: str) -> str:
        return f"acpq.{self.word}.{key}"

    def key(self, subject: str) -> str:
        return subject.removeprefix(self.subject(""))

    def config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "description": f"{DESCRIPTION_PREFIX}{FORMAT}",
            "subjects": [self.subject(">")],
            "storage": "file",
            "retention": "workqueue" if self.is_queue else "limits",
            "max_msgs_per_subject": 1 if self.keeps_last else -1,
        }


# Subjects are `command`, `report` and `internal`, so that each role can be limited to its own.
INBOX = Stream("inbox", is_queue=True)
COORDINATORS = "coordinators"  # the consumer of INBOX that all coordinators share
JOURNAL = Stream("journal")  # `run.ID`: every entry
SNAPSHOTS = Stream("snapshots", keeps_last=True)  # `lane.ID`, `loop.ID`: the entry with the state
JOBS = Stream("jobs", is_queue=True)  # `QUEUE.RUN.SERIAL`
CLAIMS = Stream("claims", keeps_last=True)  # `RUN.SERIAL`
EVENTS = Stream("events")  # a run's, a session's or a loop's id
INDEX = Stream("index")  # `A.B.C.ID`, oldest run first; A, B and C are the id's first letters
ENDINGS = Stream("endings")  # a run's id, once; `totals` in STATE sums them
COSTS = Stream("costs")  # `RUN.SERIAL`: what a job has used; `costs` in STATE sums them
TRANSCRIPTS = Stream("transcripts")  # a run's or a session's id
OBJECTS = Stream("objects", keeps_last=True)  # `OWNER.DIGEST.CHUNK`
# `RUN.KEY`, `LOOP.KEY`, `cluster.KEY`; each target has a consumer, which its workers share
NOTIFICATIONS = Stream("notifications", keeps_last=True)
# `worker.ID`, `question.RUN.SUFFIX`, `verdict.RUN.SUFFIX`, `scope.DIGEST`, `loop.DIGEST`, `clock`
STATE = Stream("state", keeps_last=True)

STREAMS = (
    INBOX,
    JOURNAL,
    SNAPSHOTS,
    JOBS,
    CLAIMS,
    EVENTS,
    INDEX,
    ENDINGS,
    COSTS,
    TRANSCRIPTS,
    NOTIFICATIONS,
    OBJECTS,
    STATE,
)
