"""Answering a repeated request as the first one was answered, without acting again."""

from collections.abc import Awaitable, Callable

import anyio
from starlette.requests import Request

_HEADER = "acpq-request"
_REMEMBERED = 1000


def request_key(request: Request) -> str | None:
    """The page sends the same key with each repeat of an action."""
    return request.headers.get(_HEADER) or None


class FirstAnswers:
    """For actions that the cluster does only once, but whose repeat it would refuse."""

    def __init__(self) -> None:
        self._locks: dict[str, anyio.Lock] = {}
        self._answers: dict[str, object] = {}

    async def once(self, request: Request, act: Callable[[], Awaitable[object]]) -> object:
        """A failure is not remembered, so that the action can be tried again."""
        if (given := request_key(request)) is None:
            return await act()
        lock = self._locks.setdefault(key := f"{request.url.path} {given}", anyio.Lock())
        async with lock:
            if key not in self._answers:
                self._answers[key] = await act()
            answer = self._answers[key]
        for oldest in list(self._locks)[:-_REMEMBERED]:
            del self._locks[oldest]
            self._answers.pop(oldest, None)
        return answer
