"""Keeping a session in one of the agent's own modes in which it asks."""

import json

from msgspec.structs import replace

from acpq.config.agents import AskingSpec
from acpq.config.policy_rules import pattern_rule
from acpq.wire.options import PermissionOptions, Policy, SessionSetup
from acpq_worker.agents.asking.changes import cannot_ask
from acpq_worker.agents.session import AgentSession
from acpq_worker.agents.session_setup import current_mode, offered_modes


def must_ask(permissions: PermissionOptions) -> bool:
    return permissions.mode != "approve-all" or permissions.policy is not None


def must_ask_reads(permissions: PermissionOptions) -> bool:
    """Agents read unasked, and a `read:` rule that denies or escalates would never be tried."""
    policy = permissions.policy or Policy()
    patterns = map(pattern_rule, (*policy.auto_deny, *policy.escalate))
    return any(pattern and pattern.kind == "read" for pattern in patterns)


def refuse_unasking_mode(
    agent: str, asking: AskingSpec, setup: SessionSetup, permissions: PermissionOptions
) -> None:
    for mode in _chosen_modes(setup):
        if asking.modes and mode not in asking.modes:
            needs = "a policy" if permissions.mode == "approve-all" else f"--{permissions.mode}"
            raise cannot_ask(
                f"the agent {agent} does not ask in its mode {mode!r}, so {needs} cannot hold; "
                f"choose the mode {asking.modes[0]!r}, or use --approve-all with no policy"
            )


def made_to_ask(session: AgentSession, asking: AskingSpec, setup: SessionSetup) -> SessionSetup:
    """The setup, with a mode in which the agent asks unless the user has chosen a mode."""
    if asking.proof and asking.proof.text not in json.dumps(session.offer):
        name = session.process.name
        raise cannot_ask(
            f"the agent {name} cannot be made to ask: {asking.proof.advice}, or use --approve-all"
        )
    if not asking.modes:
        return setup
    first = session.first_mode = session.first_mode or current_mode(session)
    # The agent may have changed its mode during the last turn, so the mode is always set again.
    others = tuple(option for option in session.setup.options if option.name != "mode")
    session.setup = replace(session.setup, mode=None, options=others)
    if first is None or _chosen_modes(setup):
        return setup
    if first not in asking.modes:
        return replace(setup, mode=asking.modes[0])
    return replace(setup, mode=first) if first in offered_modes(session) else setup


def _chosen_modes(setup: SessionSetup) -> list[str]:
    as_options = [option.value for option in setup.options if option.name == "mode"]
    return [mode for mode in (setup.mode, *as_options) if mode]
