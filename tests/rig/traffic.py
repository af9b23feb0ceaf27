"""Counting what is sent to a broker, through a connection that listens to everything."""

from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from acpq.bus.layout import STATE


class SeenMessage(NamedTuple):
    subject: str
    reply: str

    @property
    def is_heartbeat(self):
        return self.subject.startswith(STATE.subject("worker."))

    def is_from(self, worker):
        """Only a request says who sent it. An acknowledgement or a notice does not."""
        return self.reply.startswith(worker.store.connection.inbox)


@asynccontextmanager
async def traffic(store):
    """A list that grows by each request, write, acknowledgement and notice. It has no replies."""
    seen = []
    async with AsyncExitStack() as stack:
        for subject in ("acpq.>", "$JS.API.>", "$JS.ACK.>"):
            await stack.enter_async_context(
                store.connection.subscribed(
                    subject,
                    lambda message: seen.append(SeenMessage(message.subject, message.reply)),
                )
            )
        await store.js.state(STATE)  # The subscriptions are in force once this is answered.
        seen.clear()
        yield seen
