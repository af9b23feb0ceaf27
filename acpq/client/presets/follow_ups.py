"""A role loop that goes on from an earlier one."""

import msgspec
from msgspec.structs import replace

from acpq.client.connection import ClientConnection
from acpq.client.presets.handle import PresetRun
from acpq.errors import UsageError
from acpq.follow_ups import as_follow_up
from acpq.util.jsontext import to_json
from acpq.util.limits import OUTPUT_BYTES
from acpq.wire.presets import PresetPlan
from acpq.wire.runs import RunSpec

# A long line of follow-ups keeps its newest objectives, which come first.
_EARLIER_CHARACTERS = 20_000


async def following_up(
    link: ClientConnection, run: str, spec: RunSpec, encoded_plan: bytes, earlier: PresetRun
) -> tuple[RunSpec, bytes]:
    """The spec and the plan, in the earlier loop's worktree and with what that loop did."""
    summary, before = await earlier.handle.summary(), await earlier.current_state()
    plan = msgspec.json.decode(encoded_plan, type=PresetPlan)
    ending = f"Its summary: {before.state.claim}" if summary.ok else f"It failed: {summary.error}"
    objective = (
        f"{plan.objective}\n\nThis follows earlier work on the same files. {ending}\n\n"
        f"The earlier objective: {before.plan.objective[:_EARLIER_CHARACTERS]}"
    )
    if not (going_on := await as_follow_up(link.store, run, spec, earlier.run_id)):
        raise UsageError(
            f"{earlier.run_id}, or a run that goes on from it, has not ended; wait, or cancel it"
        )
    plan, continuation = replace(plan, objective=objective), going_on.continuation
    has_same_files = continuation and (
        continuation.worktree or going_on.options.cwd == before.directory
    )
    if has_same_files and not summary.ok:  # What the screens held up must not pass as the user's.
        start = tuple(before.state.checkouts) or before.plan.unscreened_since
        plan = replace(plan, unscreened_since=start)
    return going_on, to_json(plan, "the objective", OUTPUT_BYTES)
