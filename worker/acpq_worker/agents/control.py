"""Control steps: what is asked of an agent besides a prompt."""

from acpq.acp.frames import Json
from acpq.util.ids import new_id
from acpq.wire.control import AgentControl, ListSessions, NewSession
from acpq.wire.jobs import SAVED
from acpq.wire.sessions import Conversation
from acpq_worker.agents.conversation import ConversationSpec, open_agent_conversation
from acpq_worker.agents.pool import AgentPool
from acpq_worker.jobs.attempt import Attempt
from acpq_worker.jobs.environment import JobEnvironment


async def run_control(
    pool: AgentPool, attempt: Attempt, job_env: JobEnvironment, control: AgentControl
) -> Json:
    options, adopt = attempt.job.options, None
    conversation = attempt.job.conversations.get(SAVED) or Conversation(new_id())
    if isinstance(control, NewSession):
        adopt = control.adopt
        conversation = Conversation(control.id, agent_session=adopt, adopted=adopt is not None)
    wanted = ConversationSpec(options.agent, job_env.cwd, options.setup, conversation, SAVED)
    async with open_agent_conversation(pool, attempt, job_env, wanted) as agent_conversation:
        if isinstance(control, ListSessions):
            process = await agent_conversation.connect()
            if not process.offers("sessionCapabilities", "list"):
                return {"agent": process.hello}
            filters = {"cursor": control.cursor, "cwd": control.cwd}
            params = {name: value for name, value in filters.items() if value is not None}
            return {
                "agent": process.hello,
                "list": await agent_conversation.request("session/list", params),
            }
        session = await agent_conversation.open(must_restore=adopt is not None, reapply=True)
        return {
            "agent": session.process.hello,
            "offer": session.offer,
            "updates": [params.get("update") for params in session.early],
            "conversation": agent_conversation.conversation,
        }
