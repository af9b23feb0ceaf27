"""The kinds of node and of run, and what differs between them. Traits are not stored."""

from typing import Literal, NamedTuple

NodeKind = Literal[
    "compute",
    "action",
    "acp",
    "shell",
    "decision",
    "checkpoint",
    "subflow",
    "preset",
    "prompt",
    "control",
    "check",
]


class NodeTraits(NamedTuple):
    needs_agent: bool = False  # its job goes to a worker that has the agent
    is_paid: bool = False  # it sends a prompt, so budgets apply
    has_session: bool = False  # it takes `session=`, and its function returns a prompt
    # After its function it waits, for a person or a subflow, and a second job finishes the step.
    waits: bool = False
    is_pure: bool = False  # it only computes, so a worker may run several such steps in one job
    writes_files: bool = False  # later steps may depend on what it leaves in its directory


NODE_KINDS: dict[NodeKind, NodeTraits] = {
    "compute": NodeTraits(is_pure=True),
    "action": NodeTraits(writes_files=True),
    "acp": NodeTraits(needs_agent=True, is_paid=True, has_session=True, writes_files=True),
    "shell": NodeTraits(writes_files=True),
    "decision": NodeTraits(needs_agent=True, is_paid=True, has_session=True, writes_files=True),
    "checkpoint": NodeTraits(waits=True),
    "subflow": NodeTraits(waits=True),
    "preset": NodeTraits(waits=True),
    "prompt": NodeTraits(needs_agent=True, is_paid=True, writes_files=True),
    "control": NodeTraits(needs_agent=True),
    "check": NodeTraits(),
}


class RunTraits(NamedTuple):
    is_turn: bool = False  # one prompt and its reply
    has_graph: bool = False  # it is shown as steps, not as a reply
    is_listed: bool = True  # listings show it without being asked for its kind


RUN_KINDS = {
    "exec": RunTraits(is_turn=True),
    "prompt": RunTraits(is_turn=True),
    "flow": RunTraits(has_graph=True),
    "preset": RunTraits(has_graph=True),
    "control": RunTraits(is_listed=False),  # changes a session's mode or settings
    "check": RunTraits(is_listed=False),  # a loop's condition or hook, or a `notify.command`
}
LISTED_RUN_KINDS = tuple(kind for kind, traits in RUN_KINDS.items() if traits.is_listed)


def run_traits(kind: str) -> RunTraits:
    """A run that was cancelled before it was accepted has the kind ""."""
    return RUN_KINDS.get(kind, RunTraits(is_listed=False))
