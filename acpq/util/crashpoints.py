"""Named points, each just after a write, at which tests make a process die.

`ACPQ_CRASH_AT=worker.claimed` kills the process the first time that it passes that point, and
`worker.claimed:3` the third time. With `worker.claimed:3:STOP` it freezes instead, so that a test
can kill something else at that very point and then let it go on.
"""

import os
import signal
from typing import Literal

CrashPoint = Literal[
    "client.stored",
    "client.posted",
    "client.accepted",
    "coordinator.journalled",
    "coordinator.evented",
    "coordinator.carried",
    "coordinator.settled",
    "coordinator.summed",
    "items.written",  # a loop's item is stored, and its run is not submitted yet
    "departed.kept",  # a dead worker's heartbeat is copied, and its successor has none yet
    "worker.announced",
    "worker.claimed",
    "worker.passed",
    "worker.onward",
    "worker.renewed",
    "lease.listed",  # the claim relies on the worker's lease, and the job is still in its queue
    "lease.revoked",  # a coordinator has revoked a lease, and does not watch its jobs yet
    "worker.evented",
    "worker.counted",
    "worker.spent",
    "login.limited",
    "worker.asked",
    "worker.transcribed",
    "worker.stored",
    "worker.reported",
    "items.polled",  # a poll's new items are stored, and the loop is not told yet
    "worktree.set_up",  # the set-up command has ended, and that is not recorded yet
    "worktree.branch_merged",  # a role loop has a branch's changes, and its join has not ended
    "worktree.push_recorded",  # the commit is recorded, and not pushed yet
    "worktree.pushed",  # the remote has the commit, and that is not recorded yet
    "follow_up.reserved",  # the run has the earlier run's directory, and is not accepted yet
    "packages.installed",  # uv has ended, and the environment is not marked as finished yet
    "worktree.pulled",  # the remote's branch is merged, and the worktree is not stored yet
    "items.claimed",  # the ticket has the run's claim, and no rival's was looked for yet
    "items.renewed",  # one claim is renewed, and the backlog's others are not yet
    "items.opened",  # the pull request is open, and the claim is still there
    "items.commented",  # the outcome is told, and the claim is still there
    "items.released",  # the claim is gone, and the step has not ended yet
    "screens.recorded",  # a role loop's starting point is stored or removed, before its step ends
    "items.finished",  # a file's ticket is marked as finished, and the step has not ended yet
    "notifier.sent",
    "worktree.file_held",  # a run holds a shared file, which may not be stored yet
    "worktree.file_retired",  # no run may hold the file any more, and it is not deleted yet
    "object.chunked",  # in whichever role stores a large value
]

# Taken out of the environment so that agents and flow code do not inherit it.
_point, _count, _signal = [*os.environ.pop("ACPQ_CRASH_AT", "").split(":"), "", ""][:3]
_passes = 0


def passed(point: CrashPoint) -> None:
    global _passes
    if point == _point:
        _passes += 1
        if _passes == int(_count or 1):
            os.kill(os.getpid(), signal.Signals[f"SIG{_signal or 'KILL'}"])
