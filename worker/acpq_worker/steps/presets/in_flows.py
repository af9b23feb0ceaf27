"""What differs for a role loop that is a node of a flow."""

import msgspec
from msgspec.structs import replace

from acpq.util.jsontext import to_json
from acpq.util.limits import OUTPUT_BYTES
from acpq.wire.jobs import Job
from acpq.wire.outcomes import Failure
from acpq.wire.presets import PresetPlan
from acpq_worker.jobs.attempt import StepError


def plan_for(job: Job, returned: bytes) -> bytes:
    """The loop's input: the frozen plan, with the objective that the node's function returned."""
    name, objective = job.node.name, msgspec.json.decode(returned)
    if not job.preset_plan:
        message = f"{name} has no preset; submit the flow with --node-preset {name}=PRESET"
        raise StepError(Failure("preset", message))
    if not isinstance(objective, str) or not objective.strip():
        message = f"{name} returned {objective!r:.80}; it must return the objective as text"
        raise StepError(Failure("preset", message))
    plan = msgspec.json.decode(job.preset_plan, type=PresetPlan)
    return to_json(replace(plan, objective=objective.strip()), "the objective", OUTPUT_BYTES)


def without_usual_check(plan: PresetPlan) -> PresetPlan:
    """A backlog's flow runs the check itself, and `--check` may have replaced the setting."""
    presets = (
        replace(preset, acceptance=tuple(c for c in preset.acceptance if not c.is_usual_check))
        for preset in plan.presets
    )
    return replace(plan, presets=tuple(presets))


def origin_of(job: Job) -> str:
    """The name of a new loop's working files. The loops of one flow must not share them."""
    branch = job.step.branch.replace("/", "-").replace(".", "_")
    return f"{job.run}-{branch}" if job.is_in_flow else job.run
