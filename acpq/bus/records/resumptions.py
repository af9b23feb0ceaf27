"""Marks that let a turn go on after a person's answer, once its fork has a place for it again."""

from acpq.bus.layout import STATE
from acpq.bus.store import Store


async def allow_resuming(store: Store, job: str, question: int) -> None:
    await store.js.append(STATE, f"resume.{job}.{question}", b"")


async def may_resume(store: Store, job: str, question: int) -> bool:
    return await store.js.last(STATE, f"resume.{job}.{question}") is not None
