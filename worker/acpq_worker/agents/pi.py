"""pi's adapter ends a turn with `end_turn` when the model failed. pi's own record tells."""

import os
from pathlib import Path

from acpq.acp.frames import dig
from acpq.acp.peer import parse_frame

_TAIL_BYTES = 1 << 20


def recorded_error(home: str, session: str, since: float) -> str | None:
    """The error that ended the model's last answer: "" for none, None if there is no record."""
    try:
        index = parse_frame(Path(home, ".pi/pi-acp/session-map.json").read_bytes())
        with Path(dig(index, "sessions", session, "sessionFile")).open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            lines = file.read().splitlines()
    except (OSError, TypeError, ValueError):
        return None
    messages = (parse_frame(line).get("message") for line in reversed(lines))
    last = next((each for each in messages if dig(each, "role") == "assistant"), None)
    milliseconds = dig(last, "timestamp")
    if not isinstance(milliseconds, int | float) or milliseconds < int(since * 1000):
        return None
    if dig(last, "stopReason") != "error":
        return ""
    return str(dig(last, "errorMessage") or "its model gave an error")
