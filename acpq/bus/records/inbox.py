"""Posting to the coordinators."""

import math
from collections.abc import Callable

import anyio
import msgspec

from acpq.bus.layout import INBOX
from acpq.bus.store import Store
from acpq.util import crashpoints
from acpq.util.ids import new_id
from acpq.wire.jobs import JobResult, run_of
from acpq.wire.messages import ClientCommand, Envelope, Message, Receipt, WorkerReport, run_journal

_CHECK_SECONDS = 0.5
_FIRST_WAIT_SECONDS = 3.0
_LONGEST_WAIT_SECONDS = 60.0


def inbox_key(body: Message) -> str:
    if isinstance(body, ClientCommand):
        return "command"
    return "report" if isinstance(body, WorkerReport) else "internal"


async def post(store: Store, envelope: Envelope) -> None:
    await store.write(INBOX, inbox_key(envelope.body), envelope, envelope.to.partition(".")[2])


def result_message_id(job: str) -> str:
    return f"result.{job}"


def result_envelope(result: JobResult) -> Envelope:
    return Envelope(result_message_id(result.job), run_journal(run_of(result.job)), result)


async def command(
    store: Store,
    to: str,
    body: ClientCommand,
    on_delay: Callable[[], None],
    check: Callable[[], None] = lambda: None,
) -> Receipt:
    """Post a command and wait until it is journalled.

    A receipt can be lost, so the command is posted again at intervals; a repeat gets the same
    decision. `check` is called during the wait, and may raise to end it.
    """
    reply = store.connection.new_subject()
    send, receive = anyio.create_memory_object_stream[bytes](math.inf)
    wait = _FIRST_WAIT_SECONDS
    with send, receive:
        async with store.connection.subscribed(reply, lambda m: send.send_nowait(m.data)):
            while True:
                await post(store, Envelope(new_id(), to, body, reply=reply))
                crashpoints.passed("client.posted")
                with anyio.move_on_after(wait):
                    while True:
                        with anyio.move_on_after(_CHECK_SECONDS):
                            return msgspec.json.decode(await receive.receive(), type=Receipt)
                        check()
                on_delay()
                wait = min(wait * 2, _LONGEST_WAIT_SECONDS)
