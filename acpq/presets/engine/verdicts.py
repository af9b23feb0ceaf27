"""Reading a metareview's answer."""

from typing import NamedTuple

from acpq.flows.replies import extract_json

UNKNOWN = "UNKNOWN"
_VERDICTS = ("CONTINUE", "REDIRECT", "EXIT", "TAKEOVER", "GIVE_UP")


class ReviewVerdict(NamedTuple):
    word: str
    reasoning: str
    text: str = ""  # the new direction, or the answer that takes over


def verdict_in(reply: str, min_confidence: float) -> ReviewVerdict:
    try:
        answer = extract_json(reply, dict[str, object])
    except ValueError:
        answer = None
    if (
        not isinstance(answer, dict)
        or (word := str(answer.get("verdict")).upper()) not in _VERDICTS
    ):
        return ReviewVerdict(UNKNOWN, "its reply holds no verdict")
    confidence = answer.get("confidence")
    if not isinstance(confidence, int | float) or not confidence >= min_confidence:
        return ReviewVerdict(UNKNOWN, f"its confidence in {word} is {confidence!r:.20}")
    reasoning = str(answer.get("reasoning") or "")
    text = answer.get("redirect_prompt" if word == "REDIRECT" else "takeover_output")
    return ReviewVerdict(word, reasoning, str(text or reasoning))
