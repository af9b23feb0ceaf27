"""What a report of a loop's item changes, and how an agent is given the item."""

import msgspec
from msgspec.structs import replace

from acpq.wire.items import ItemReport, LoopItem

MOST_LINKS = 10


def needs_input(known: LoopItem | None, report: ItemReport) -> bool:
    """Whether the report brings a new item, or a new revision of an item."""
    if report.closure or (known and known.closure == "finished"):
        return False
    if known is None or (known.closure and not known.runs):
        return True
    return report.revision not in (None, known.revision)


def updated_by(item: LoopItem, report: ItemReport) -> LoopItem:
    if item.closure == "finished":
        return item
    if report.input is not None and needs_input(item, report):
        owed = item.owed or "follow_up"
        item = replace(item, input=report.input, revision=report.revision, owed=owed)
    return replace(
        item,
        title=report.title or item.title,
        links=dict(list((item.links | report.links).items())[-MOST_LINKS:]),
        closure=report.closure,
        is_tracked=item.is_tracked or report.is_tracked,
    )


def is_news(known: LoopItem | None, report: ItemReport) -> bool:
    return needs_input(known, report) or (known is not None and updated_by(known, report) != known)


def item_text(encoded: bytes) -> str:
    """What follows a prompt or an objective. No line of JSON can close the fence."""
    item = msgspec.json.format(encoded, indent=2).decode()
    return f"\n\nThe item to work on, as JSON data:\n```json\n{item}\n```"
