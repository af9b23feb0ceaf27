"""Reading from a step's output the part that its edge needs."""

from typing import Any

import msgspec
from msgspec.structs import replace

from acpq.bus.store import Store
from acpq.flows.paths import case_name, follow, show
from acpq.rules.branch_keys import safe_keys
from acpq.util import limits
from acpq.wire.graph import ForkEdge
from acpq.wire.jobs import EdgeValue, Job
from acpq_worker.jobs.attempt import Attempt


async def edge_value_of(store: Store, attempt: Attempt, output: bytes) -> EdgeValue | None:
    job = attempt.job
    if (path := job.node.output_path) is None:
        return None
    try:
        value = follow(path, msgspec.json.decode(output))
    except LookupError as error:
        return EdgeValue(path, problem=str(error))
    if not isinstance(fork := job.node.edge, ForkEdge):
        if (case := case_name(value)) is None:
            problem = f"{path} is {show(value)}, not a string, number or boolean"
            return EdgeValue(path, problem=problem)
        return EdgeValue(path, case=case[:1000])
    if not isinstance(value, list):
        return EdgeValue(path, problem=f"{path} is {show(value)}, which is not a list")
    found = EdgeValue(path, items=await store.objects.put_value(job.run, value), count=len(value))
    if fork.key is None or len(value) > limits.BRANCHES:
        return found
    try:
        return replace(found, key=fork.key, keys=safe_keys(_keys(fork.key, value, attempt)))
    except (LookupError, ValueError) as error:
        return replace(found, key=fork.key, problem=str(error))


def needs_key_function(job: Job) -> bool:
    is_halfway = job.node.traits.waits and job.step_input is None
    return isinstance(job.node.edge, ForkEdge) and job.node.edge.key == "" and not is_halfway


def _keys(path: str, items: list[Any], attempt: Attempt) -> list[str]:
    if not path and isinstance(attempt.computed_keys, str):
        raise ValueError(f"key= failed: {attempt.computed_keys}")
    keys = []
    for index, item in enumerate(items):
        try:
            value = follow(path, item) if path else attempt.computed_keys[index]
        except LookupError:
            raise LookupError(f"item {index}, {show(item)}, has no key at {path}") from None
        if not (key := case_name(value)):
            raise ValueError(f"the key of item {index} is {show(value)}, not a name or a number")
        keys.append(key)
    return keys
