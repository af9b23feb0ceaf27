"""Blanking keys in what an agent says and does, before that is stored."""

from collections.abc import Iterable
from typing import Any

from acpq.acp.content import chunk_text
from acpq.acp.frames import Json, as_object
from acpq.flows.live_output import SecretFilter

_CHUNKS = ("agent_message_chunk", "agent_thought_chunk")


class TurnRedactor:
    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = tuple(keys)
        self._filter = SecretFilter.of(self._keys)
        self._last_chunk: Json | None = None

    def redact(self, value: Any) -> Any:
        """A JSON value with the keys blanked in each of its strings."""
        if not self._keys:
            return value
        if isinstance(value, str):
            return self._filter.redact(value)
        if isinstance(value, dict):
            return {name: self.redact(each) for name, each in value.items()}
        return [self.redact(each) for each in value] if isinstance(value, list) else value

    def updates(self, params: Json, update: Json) -> list[Json]:
        """What to store for an update. A model streams a key in pieces, so text may be held."""
        if not self._keys:
            return [params]
        kind = update.get("sessionUpdate")
        if kind == "usage_update":  # It may come between two pieces.
            return [params]
        if kind not in _CHUNKS or not (text := chunk_text(update)):
            return [*self.flush(), self.redact(params)]
        last = self._last_chunk
        ready = self.flush() if last and last["update"]["sessionUpdate"] != kind else []
        self._last_chunk = params
        if shown := self._filter.feed(text):
            ready.append(params if shown == text else _with_text(params, shown))
        return ready

    def flush(self) -> list[Json]:
        """The text that was held back, and turned out to be no key."""
        last, self._last_chunk = self._last_chunk, None
        text = self._filter.feed("", is_last=True)
        return [_with_text(last, text)] if last and text else []


def _with_text(params: Json, text: str) -> Json:
    update = as_object(params["update"])
    return {**params, "update": {**update, "content": {**update["content"], "text": text}}}
