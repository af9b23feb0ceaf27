"""A program that sends one message through Apprise, which is slow to import and can hang.

It reads the URL and the message from stdin. If it fails, stdout has the cause. Apprise's own
words are never passed on, because they may quote the URL.
"""

import json
import logging
import re
import sys

import apprise

_STATUS = re.compile(r"error=([1-5]\d\d)\b")


class _WarningCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text += f"{record.getMessage()}\n"


def send(url: str, title: str, body: str, kind: str) -> str | None:
    """The cause of a failure, or None."""
    logging.getLogger("apprise").addHandler(warnings := _WarningCollector())
    services = apprise.Apprise()
    if not services.add(url):
        return "Apprise does not accept its URL"
    text = apprise.NotifyFormat.TEXT
    if services.notify(body, title, notify_type=apprise.NotifyType(kind), body_format=text):
        return None
    if status := _STATUS.search(warnings.text):
        return f"its service answered with status {status[1]}"
    if "connection error" in warnings.text.lower():
        return "its service cannot be reached"
    return "its service did not take the message"


if __name__ == "__main__":
    if cause := send(**json.load(sys.stdin)):
        print(cause)
        sys.exit(1)
