"""Looking at a cluster from outside."""

from acpq.bus.access import BrokerAddress
from acpq.bus.store import open_store


def store_of(cluster):
    return open_store(BrokerAddress.parse(cluster.broker.url), "test", retry_for=60)


def outcomes(run):
    return [step.outcome for step in run.steps]


def turns(user):
    return user.agent_events("turn_start")


async def replay(handle):
    return [event async for event in handle.events(follow=False)]


def said(events):
    """The agent's reply, as its chunks came."""
    updates = [event.data["update"] for event in events if "update" in event.data]
    return [u["content"]["text"] for u in updates if u["sessionUpdate"] == "agent_message_chunk"]
