"""Stored questions, and the answers to permission requests."""

from acpq.bus.layout import STATE
from acpq.bus.store import Store
from acpq.wire.questions import PermissionAnswer, Question


async def publish_question(store: Store, question: Question) -> None:
    await store.write(STATE, _key("question", question.id), question, question.id.partition("-")[0])


async def remove_question(store: Store, question: str) -> None:
    if stored := await store.js.last(STATE, _key("question", question)):
        await store.js.delete(STATE, stored.sequence)


async def read_questions(store: Store, run: str = "*") -> list[Question]:
    """The result may include questions that a dead worker left behind."""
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
