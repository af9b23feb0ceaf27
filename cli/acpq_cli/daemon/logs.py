"""A daemon's log records, as JSON or as text. Both carry the same fields."""

import json
import logging
from typing import Any

from acpq.util.text import inert
from acpq_cli.local.log import stamp

# What a call to a logger may add with `extra=`.
FIELDS = ("run", "job", "loop", "node", "status", "outcome", "code", "seconds")


def set_up_logging(log_format: str) -> None:
    # No field needs these, and each costs every record a look-up.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("acpq").setLevel(logging.INFO)
    # nats-py logs what it also hands to our error callback.
    logging.getLogger("nats").propagate = False


def as_text(entry: dict[str, Any]) -> str:
    facts = [f"{name}={entry[name]}" for name in FIELDS if name in entry]
    line = " ".join(
        [f"{entry['time']} {entry['level']} {entry['logger']}:", entry["message"], *facts]
    )
    if "exception" in entry:
        line += f"\n{entry['exception']}"
    # Indent continuation lines, so that logged text cannot forge a record.
    return inert(line).replace("\n", "\n  ")


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": stamp(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{
                name: value for name in FIELDS if (value := getattr(record, name, None)) is not None
            },
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry) if self._as_json else as_text(entry)
