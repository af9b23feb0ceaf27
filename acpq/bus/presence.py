"""Workers' reports, and the questions that wait for a person."""

from acpq import faults
from acpq.bus.layout import STATE
from acpq.bus.store import Found, Store
from acpq.wire.presence import Presence, Question, Verdict


async def announce(store: Store, presence: Presence) -> None:
    await store.write(STATE, f"worker.{presence.id}", presence, presence.id)
    faults.passed("worker.announced")


async def read_worker(store: Store, worker: str) -> Presence | None:
    """The worker's report, unless it is gone."""
    found = await store.read(STATE, f"worker.{worker}", Presence)
    return found.value if found and is_alive(found, await store.now()) else None


async def read_workers(store: Store) -> list[Found[Presence]]:
    return await store.read_all(STATE, "worker.*", Presence)


def is_alive(report: Found[Presence], now: float) -> bool:
    return report.value.state != "gone" and now - report.time < report.value.lease


async def ask(store: Store, question: Question) -> None:
    await store.write(STATE, _key("question", question.id), question, question.id.partition("-")[0])


async def withdraw(store: Store, question: str) -> None:
    if stored := await store.js.last(STATE, _key("question", question)):
        await store.js.delete(STATE, stored.sequence)


async def read_questions(store: Store, run: str = "*") -> list[Question]:
    """Some may be stale, left by a worker that died."""
    pattern = f"question.{run}.*"
    if not await store.js.first(STATE, pattern):
        return []
    return [found.value for found in await store.read_all(STATE, pattern, Question)]


async def give_verdict(store: Store, question: str, verdict: Verdict) -> Verdict:
    """The verdict that holds: this one, unless another came first."""
    await store.write(STATE, _key("verdict", question), verdict, question, expected=0)
    return await read_verdict(store, question) or verdict


async def read_verdict(store: Store, question: str) -> Verdict | None:
    found = await store.read(STATE, _key("verdict", question), Verdict)
    return found.value if found else None


def _key(kind: str, question: str) -> str:
    return f"{kind}.{question.replace('-', '.')}"
