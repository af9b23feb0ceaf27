"""Workers' heartbeats, and permission questions with their answers."""

import time

from acpq.bus.layout import STATE
from acpq.bus.store import Store, StoredValue
from acpq.util import crashpoints
from acpq.wire.jobs import worker_address
from acpq.wire.workers import PermissionAnswer, Question, WorkerHeartbeat


async def write_heartbeat(store: Store, heartbeat: WorkerHeartbeat) -> None:
    address = worker_address(heartbeat.id)
    await store.write(STATE, f"worker.{address}", heartbeat, address)
    crashpoints.passed("worker.announced")


async def read_worker(store: Store, worker: str) -> WorkerHeartbeat | None:
    """The heartbeat of the worker, or of its successor at the same address.

    None if neither lives.
    """
    found = await store.read(STATE, f"worker.{worker_address(worker)}", WorkerHeartbeat)
    return found.value if found and is_alive(found, await store.now()) else None


async def is_gone(store: Store, worker: str) -> bool:
    found = await store.read(STATE, f"worker.{worker_address(worker)}", WorkerHeartbeat)
    if found is None or found.value.id != worker:
        return True
    # Reading the broker's time costs a write, so check against the local clock first.
    return not is_alive(found, time.time()) and not is_alive(found, await store.now())


async def read_workers(store: Store) -> list[StoredValue[WorkerHeartbeat]]:
    return await store.read_all(STATE, "worker.*", WorkerHeartbeat)


def is_alive(heartbeat: StoredValue[WorkerHeartbeat], now: float) -> bool:
    return heartbeat.value.state != "gone" and now - heartbeat.time < heartbeat.value.lease


async def publish_question(store: Store, question: Question) -> None:
    await store.write(STATE, _key("question", question.id), question, question.id.partition("-")[0])


async def remove_question(store: Store, question: str) -> None:
    if stored := await store.js.last(STATE, _key("question", question)):
        await store.js.delete(STATE, stored.sequence)


async def read_questions(store: Store, run: str = "*") -> list[Question]:
    """Some may be stale, left by a worker that died."""
    pattern = f"question.{run}.*"
    if not await store.js.first(STATE, pattern):
        return []
    return [found.value for found in await store.read_all(STATE, pattern, Question)]


async def give_answer(store: Store, question: str, answer: PermissionAnswer) -> PermissionAnswer:
    """Store an answer. Returns the answer that counts, which is the first one stored."""
    await store.write(STATE, _key("verdict", question), answer, question, expected=0)
    return await read_answer(store, question) or answer


async def read_answer(store: Store, question: str) -> PermissionAnswer | None:
    found = await store.read(STATE, _key("verdict", question), PermissionAnswer)
    return found.value if found else None


def _key(kind: str, question: str) -> str:
    return f"{kind}.{question.replace('-', '.')}"
