"""Rebuilding a conversation from our own transcript, for an agent that no longer has it."""

from acpq.acp.content import prompt_text, text_block
from acpq.acp.frames import Json
from acpq.bus.records.transcripts import read_turns
from acpq.bus.store import Store
from acpq.wire.sessions import Conversation

# About 50,000 tokens, which leaves most of any agent's context free.
_CHARACTERS = 200_000
_TURNS = 500

_INTRODUCTION = (
    "This conversation began in a session that could not be restored. Its transcript follows, "
    "as context only: do not do again what it describes. The new message comes after it."
)


async def transcript_as_prompt(store: Store, conversation: Conversation) -> tuple[Json, int]:
    """The latest turns as a block to put before the next prompt, and how many it holds."""
    parts: list[str] = []
    room = _CHARACTERS
    for turn in reversed(await read_turns(store, conversation.last_turn, _TURNS)):
        prompt = prompt_text(await store.objects.get_value(turn.prompt))
        tools = "".join(f"[tool: {title}]\n" for title in turn.tools)
        ending = "" if turn.outcome == "ok" else f"\n[this turn ended: {turn.outcome}]"
        reply = f"{tools}{await store.objects.get_value(turn.reply)}{ending}"
        part = f"<user>\n{_shorten(prompt)}\n</user>\n<assistant>\n{_shorten(reply)}\n</assistant>"
        if (room := room - len(part)) < 0:
            break
        parts.append(part)
    told = len(parts)
    if omitted := conversation.turns - told:
        parts.append(f"[{omitted} earlier turns are left out]")
    return text_block("\n\n".join([_INTRODUCTION, *reversed(parts)])), told


def _shorten(text: str) -> str:
    half = _CHARACTERS // 8
    return text if len(text) <= 2 * half else f"{text[:half]}\n[…]\n{text[-half:]}"
