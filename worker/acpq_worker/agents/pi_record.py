"""pi's own record of a session, which has what its adapter leaves out: errors and tokens."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from acpq.acp.frames import Json, as_object, dig
from acpq.acp.peer import parse_frame
from acpq_worker.agents.cost.prices import ModelTokens, count


def recorded_error(home: str, session: str, since: float) -> str | None:
    """The error that ended the model's last answer: "" for none, None if there is no record."""
    if (last := next(_answers(home, session, since), None)) is None:
        return None
    if last.get("stopReason") != "error":
        return ""
    return str(last.get("errorMessage") or "its model gave an error")


def used_tokens(home: str, session: str, since: float) -> list[ModelTokens]:
    used = []
    for answer in _answers(home, session, since):
        usage, cost = answer.get("usage"), dig(answer, "usage", "cost", "total")
        tokens = [count(usage, name) for name in ("input", "output", "cacheRead", "cacheWrite")]
        if any(tokens):
            # pi gives 0 for a model that it has no price for.
            own = float(cost) if isinstance(cost, int | float) and 0 < cost < 1e12 else None
            sent, received, read, written = tokens
            used.append(ModelTokens(str(answer.get("model")), sent, received, read, written, own))
    return used


def _answers(home: str, session: str, since: float) -> Iterator[Json]:
    """The model's answers from that time on, the latest first."""
    lines: list[bytes] = []
    with suppress(OSError, TypeError, ValueError):
        index = parse_frame(Path(home, ".pi/pi-acp/session-map.json").read_bytes())
        lines = Path(dig(index, "sessions", session, "sessionFile")).read_bytes().splitlines()
    for line in reversed(lines):
        if (message := as_object(parse_frame(line).get("message"))).get("role") == "assistant":
            milliseconds = message.get("timestamp")
            if not isinstance(milliseconds, int | float) or milliseconds < int(since * 1000):
                return
            yield message
