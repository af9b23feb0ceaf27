"""A step's conversation under limits: with which agent, and what stays of a refused turn."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
from msgspec.structs import replace

from acpq.errors import AcpqError
from acpq.wire.jobs import HELD
from acpq_worker.agents.conversation import (
    AgentConversation,
    ConversationSpec,
    open_agent_conversation,
)
from acpq_worker.agents.logins import (
    LIMIT_CODES,
    Admission,
    LoginGate,
    heeds_limits,
    without_advice,
)
from acpq_worker.agents.pool import AgentPool
from acpq_worker.jobs.attempt import Attempt, HeldError, StepError
from acpq_worker.jobs.environment import JobEnvironment


@asynccontextmanager
async def open_for_turns(
    pool: AgentPool, attempt: Attempt, job_env: JobEnvironment, wanted: ConversationSpec
) -> AsyncIterator[AgentConversation]:
    """Like `open_agent_conversation`, but raises HeldError if the step is to wait at a limit."""
    job, gate = attempt.job, pool.logins
    admission = await gate.admit(attempt, wanted.agent, job_env.variables)
    if wanted.key is None and (held := job.conversations.get(HELD)):
        wanted = wanted._replace(conversation=held)
    own, own_agent = wanted.conversation, wanted.agent
    is_fallback = admission.agent != own_agent
    if is_fallback:
        attempt.notice(f"{wanted.agent} is out of quota: turning to {admission.agent}", "fallback")
        wanted = _for_fallback(wanted, admission.agent)
    watching = anyio.CancelScope()
    if admission.version:
        pool.tasks.start_soon(_end_limit_once_served, gate, attempt, admission, watching)
    try:
        async with open_agent_conversation(pool, attempt, job_env, wanted) as conversation:
            try:
                yield conversation
            except HeldError:
                conversation.set_aside(None)
                raise
            except StepError as error:
                if (failure := error.failure).code not in LIMIT_CODES:
                    if attempt.turn_records:
                        await gate.served(admission)
                    raise
                if not heeds_limits(job) or (failure.code != "quota" and not job.may_hold):
                    raise
                watching.cancel()
                name, zone = conversation.agent_name, job_env.variables.get("TZ")
                hold = await gate.refused(attempt, admission, name, failure, zone)
                if not hold.approval:  # An approval quotes the agent itself.
                    attempt.notice(f"out of quota: {without_advice(failure)}", "quota")
                attempt.met_limit = True
                conversation.set_aside(failure)
                raise HeldError(hold, failure) from None
            await gate.served(admission)
    finally:
        if admission.version:
            watching.cancel()
        if is_fallback and attempt.conversation:
            # The next turn's agent, whichever it is, gets these turns from acpq's transcript.
            key, left = attempt.conversation
            attempt.conversation = key, replace(left, setup=own.setup, agent_session=None)
            attempt.agent_use = attempt.agent_use and replace(attempt.agent_use, agent=own_agent)


def _for_fallback(wanted: ConversationSpec, agent: str) -> ConversationSpec:
    own = wanted.conversation
    conversation = replace(own, agent_session=None, setup=own.setup.without_choices())
    return wanted._replace(
        agent=agent, setup=wanted.setup.without_choices(), conversation=conversation
    )


async def _end_limit_once_served(
    gate: LoginGate, attempt: Attempt, admission: Admission, watching: anyio.CancelScope
) -> None:
    """The waiting steps go on as soon as the model works, rather than after its whole turn."""
    with watching:
        await attempt.is_served.wait()
        with suppress(AcpqError):  # The end of the turn tries again.
            await gate.served(admission)
