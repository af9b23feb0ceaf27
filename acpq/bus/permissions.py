"""The subjects that each role may use. A coordinator may use all of them."""

from typing import NamedTuple, get_args

from acpq.bus.access import ClusterRole
from acpq.bus.layout import (
    CLAIMS,
    COSTS,
    EVENTS,
    INBOX,
    JOBS,
    NOTIFICATIONS,
    OBJECTS,
    STATE,
    STREAMS,
    TRANSCRIPTS,
    Stream,
)

ROLES: tuple[ClusterRole, ...] = get_args(ClusterRole)


class SubjectPermissions(NamedTuple):
    """No two of a role's patterns overlap, or the broker would pass a message on twice."""

    sends: tuple[str, ...]  # each has at most one answer
    pulls: tuple[str, ...]  # each has any number of answers
    hears: tuple[str, ...]  # subscriptions, apart from replies
    among_peers: tuple[str, ...] = ()  # what it tells others of its role, within their account


def _api(operation: str, *streams: Stream, rest: str = "") -> list[str]:
    return [f"$JS.API.{operation}.{stream.name}{rest}" for stream in streams]


# Consuming from a queue removes its messages, so read access leaves the queues out.
# It also leaves out NOTIFICATIONS, where it would allow taking a target's messages.
_LOGS = [stream for stream in STREAMS if not stream.is_queue and stream != NOTIFICATIONS]
_READING = (
    "$JS.API.STREAM.LIST",
    *_api("STREAM.INFO", *STREAMS),
    *_api("STREAM.MSG.GET", *_LOGS),
    *_api("CONSUMER.CREATE", *_LOGS, rest=".>"),
    *_api("CONSUMER.DELETE", *_LOGS, rest=".*"),
    *_api("CONSUMER.INFO", INBOX, JOBS, rest=".*"),
)
_SHARED_WRITES = (
    OBJECTS.subject(">"),
    TRANSCRIPTS.subject("*"),
    STATE.subject("clock"),
    STATE.subject("applied.>"),
    STATE.subject("verdict.>"),
    STATE.subject("login.>"),
    STATE.subject("memory.*"),
    # Clients send messages to a role loop, and a worker writes the mark that ends them.
    STATE.subject("letter.>"),
)

PERMISSIONS = {
    "client": SubjectPermissions(
        sends=(
            *_READING,
            *_SHARED_WRITES,
            INBOX.subject("command"),
            STATE.subject("ceilings"),
            STATE.subject("scope.*"),
            STATE.subject("continued.>"),
            STATE.subject("loop.*"),
            STATE.subject("follower.*"),
            "acpq.nudge.*",
        ),
        pulls=(*_api("CONSUMER.MSG.NEXT", *_LOGS, rest=".*"),),
        hears=("_INBOX.client.>",),
    ),
    "worker": SubjectPermissions(
        sends=(
            *_READING,
            *_SHARED_WRITES,
            INBOX.subject("report"),
            CLAIMS.subject(">"),
            COSTS.subject(">"),
            STATE.subject("costs"),
            STATE.subject("costs.>"),
            EVENTS.subject("*"),
            STATE.subject("worker.*"),
            STATE.subject("lease.*"),
            STATE.subject("departed.*"),
            STATE.subject("question.>"),
            STATE.subject("targets.*"),
            STATE.subject("unscreened.>"),
            NOTIFICATIONS.subject(">"),
            *_api("STREAM.MSG.GET", JOBS, NOTIFICATIONS),
            *_api("CONSUMER.INFO", NOTIFICATIONS, rest=".*"),
            f"$JS.ACK.{NOTIFICATIONS.name}.>",
            *_api("STREAM.MSG.DELETE", JOBS, STATE),
            *_api("CONSUMER.DURABLE.CREATE", JOBS, NOTIFICATIONS, rest=".*"),
            f"$JS.ACK.{JOBS.name}.>",
        ),
        pulls=(*_api("CONSUMER.MSG.NEXT", JOBS, NOTIFICATIONS, *_LOGS, rest=".*"),),
        hears=("acpq.bell.*", "acpq.nudge.*"),
        among_peers=("acpq.bell.*",),
    ),
}
