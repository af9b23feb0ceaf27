"""acpq's own comments on a ticket or a pull request. They are all that machines know of each other.

A note has one line of data, right after the marker that only acpq's comments start with.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from acpq.forge import Forge, ForgeComment
from acpq.util import crashpoints

# A machine that is gone cannot take back its claim, so a claim that is not renewed expires.
CLAIM_LIFETIME = timedelta(hours=24)
CLAIM_RENEWAL = timedelta(hours=2)

NoteKind = Literal["working", "done", "failed"]

_DATA_LINE = re.compile(r"<!-- acpq:\w+ -->\s+<!-- (\{[^\n]*\}) -->")


class NoteData(Struct, frozen=True):
    kind: NoteKind
    loop: str
    run: str
    answers: list[str]  # the ids of people's comments that the run was given
    text: str = ""  # a digest of the ticket's text as the run was given it
    renewed: float = 0.0  # when a claim's run was last known to be under way


class ForgeNote(NamedTuple):
    data: NoteData
    id: str
    url: str
    created_at: datetime
    body: str

    def is_live(self, now: datetime) -> bool:
        since = max(self.created_at.timestamp(), self.data.renewed)
        return now.timestamp() - since < CLAIM_LIFETIME.total_seconds()


def text_digest(title: str, body: str) -> str:
    return sha256(f"{title}\0{body}".encode(errors="replace")).hexdigest()


def notes_in(comments: Iterable[ForgeComment]) -> list[ForgeNote]:
    """Oldest first. A note that a person has edited beyond recognition no longer counts."""
    notes = []
    for comment in comments:
        found = _DATA_LINE.match(comment.body)
        try:
            data = msgspec.json.decode(found[1] if found else "", type=NoteData)
        except msgspec.DecodeError:
            continue
        notes.append(ForgeNote(data, comment.id, comment.url, comment.created_at, comment.body))
    return sorted(notes, key=lambda note: int(note.id.rpartition("-")[2]))


async def read_notes(forge: Forge, number: int) -> list[ForgeNote]:
    return notes_in(await forge.own_comments(number))


async def post_note(forge: Forge, number: int, data: NoteData, text: str) -> None:
    """A run claims once. An outcome is told once for the same comments, whichever run tells it."""
    about = data.run if data.kind == "working" else " ".join(sorted(data.answers))
    line = f"<!-- {msgspec.json.encode(data).decode()} -->"
    await forge.comment_once(number, f"{data.kind} {about}", f"{line}\n\n{text}")


async def renew_claims(forge: Forge, number: int, loop: str, now: datetime) -> None:
    """The comment is edited, since a new one would lose its place, and notify people.

    A claim that has expired, and that another backlog has taken over, stays expired.
    """
    if rival_claim(found := await read_notes(forge, number), loop, now):
        return
    for note in claims_in(found):
        if note.data.loop == loop and (line := _DATA_LINE.match(note.body)):
            data = msgspec.json.encode(replace(note.data, renewed=now.timestamp())).decode()
            body = note.body[: line.start(1)] + data + note.body[line.end(1) :]
            await forge.edit_comment(note.id, body)
            crashpoints.passed("items.renewed")


async def delete_notes(forge: Forge, notes: Iterable[ForgeNote]) -> None:
    for note in notes:
        await forge.delete_comment(note.id)


def claims_in(notes: Sequence[ForgeNote]) -> list[ForgeNote]:
    return [note for note in notes if note.data.kind == "working"]


def rival_claim(notes: Sequence[ForgeNote], loop: str, now: datetime) -> ForgeNote | None:
    """The oldest claim wins. Gives that claim if it is another backlog's."""
    live = (note for note in claims_in(notes) if note.is_live(now))
    return first if (first := next(live, None)) and first.data.loop != loop else None


def last_outcome(notes: Sequence[ForgeNote]) -> ForgeNote | None:
    return next((note for note in reversed(notes) if note.data.kind != "working"), None)


def unanswered(comments: Sequence[ForgeComment], notes: Sequence[ForgeNote]) -> list[ForgeComment]:
    answered = {each for note in notes if note.data.kind != "working" for each in note.data.answers}
    return [comment for comment in comments if comment.id not in answered]
