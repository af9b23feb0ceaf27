"""Runs in which a worker runs a user's command on behalf of a loop or of another run."""

import msgspec

from acpq.wire.effects import SendMessage
from acpq.wire.graph import single_step
from acpq.wire.loops import LoopCheck
from acpq.wire.messages import SubmitRun, run_journal
from acpq.wire.options import ResolvedOptions
from acpq.wire.runs import RunSpec


def options_for_check(own: ResolvedOptions) -> ResolvedOptions:
    """The place, the environment and the confinement of the work, without its limits."""
    return ResolvedOptions(
        own.place,
        own.cwd,
        own.agent,
        own.environment,
        attempts=own.attempts,
        sandbox=own.sandbox,
        owner=own.owner,
        priority=own.priority,
        include=own.include,
        backlog=own.backlog,
    )


def submit_check(
    run: str, name: str, check: LoopCheck, options: ResolvedOptions, loop: str | None = None
) -> SendMessage:
    text = msgspec.json.encode(check).decode()
    spec = RunSpec("check", name, single_step("check"), text, options, loop=loop)
    return SendMessage(run_journal(run), SubmitRun(spec))
