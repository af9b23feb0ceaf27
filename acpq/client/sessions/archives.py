"""A session as a file: what `sessions export` writes, and what `import` reads, acpx's included."""

import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Literal

import anyio.to_thread
import msgspec
from msgspec import Struct

from acpq.acp.content import text_block
from acpq.acp.frames import Json, as_object, as_objects, dig
from acpq.bus.records.transcripts import each_turn, write_turn
from acpq.bus.store import Store
from acpq.client.sessions.log import turn_view
from acpq.client.sessions.views import TurnView
from acpq.config.settings import convert
from acpq.errors import AcpqError, NewerFormatError, UsageError
from acpq.history.views import moment
from acpq.util.ids import new_id
from acpq.util.jsonfile import read_object
from acpq.util.jsontext import to_json
from acpq.util.limits import ARCHIVE_BYTES, check_size
from acpq.wire.options import NamedValue, SessionSetup
from acpq.wire.outcomes import Usage
from acpq.wire.sessions import Conversation, SavedSession, SessionScope, TranscriptTurn

_VERSION = 1


class ArchivedSession(Struct, frozen=True, kw_only=True):
    """Fields that acpx's archives also have use acpx's names."""

    record_id: str
    name: str | None = None
    agent: str
    cwd_relative: str  # to the home directory, if it is under that
    cwd_original: str = ""
    created_at: datetime
    updated_at: datetime
    acp_session_id: str | None = None
    adopted: bool = False
    setup: SessionSetup = SessionSetup()
    usage: Usage = Usage()
    reported_cost: float = 0.0


class Archive(Struct, frozen=True, kw_only=True):
    format_version: Literal[1] = 1
    exported_at: datetime
    exported_by: str = "acpq"
    session: ArchivedSession
    turns: list[TurnView]

    @property
    def directory(self) -> Path:
        return Path.home() / self.session.cwd_relative


def make_archive(saved: SavedSession, turns: list[TurnView]) -> dict[str, Any]:
    cwd, home, conversation = Path(saved.scope.cwd), Path.home().resolve(), saved.conversation
    session = ArchivedSession(
        record_id=saved.id,
        name=saved.scope.name,
        agent=saved.scope.agent,
        cwd_relative=str(cwd.relative_to(home) if cwd.is_relative_to(home) else cwd),
        cwd_original=str(cwd),
        created_at=moment(saved.created),
        updated_at=moment(saved.last_used),
        acp_session_id=conversation.agent_session,
        adopted=conversation.adopted,
        setup=conversation.setup,
        usage=saved.usage,
        reported_cost=conversation.reported_cost,
    )
    archive = Archive(exported_at=datetime.now(UTC), session=session, turns=turns)
    return dict(msgspec.json.decode(msgspec.json.encode(archive)))


async def write_archive(
    store: Store, saved: SavedSession, file: IO[bytes], *, pretty: bool
) -> None:
    """What `make_archive` gives, as JSON, with one turn in memory at a time."""
    size, separator = 0, b""
    line_break = b"\n    " if pretty else b""

    def encode(value: object) -> bytes:
        encoded = msgspec.json.encode(value)
        return msgspec.json.format(encoded, indent=2) if pretty else encoded

    def write(part: bytes) -> None:
        nonlocal size
        size += len(part)
        check_size("the archive", size, ARCHIVE_BYTES)
        file.write(part)

    # The turns are the archive's last field.
    before, _, after = encode(make_archive(saved, [])).rpartition(b"[]")
    write(before + b"[")
    async for turn in each_turn(store, saved.conversation.last_turn):
        lines = b"\n" + encode(await turn_view(store, turn))
        write(separator + lines.replace(b"\n", line_break))
        separator = b","
    write((b"\n  ]" if pretty and separator else b"]") + after + b"\n")


@asynccontextmanager
async def open_archive(
    given: Mapping[str, Any] | IO[bytes], what: str
) -> AsyncIterator[tuple[Archive, Iterable[TurnView]]]:
    """The archive and its turns, all checked. A file's turns wait on disk until they are stored."""
    if not hasattr(given, "read"):
        yield (archive := read_archive(given, what)), archive.turns
        return
    with TemporaryFile() as waiting:

        def keep(turn: object) -> None:
            encoded = to_json({"turns": [turn]}, what, ARCHIVE_BYTES)
            waiting.writelines([encoded, b"\n"])

        def turns() -> Iterator[TurnView]:
            waiting.seek(0)
            for number, line in enumerate(waiting):
                (fields,) = msgspec.json.decode(line)["turns"]
                turn = convert(fields, TurnView, f"`$.turns[{number}]` in {what}")
                _check_turn(turn, number, what)
                yield turn

        def check(file: Any) -> Archive:
            archive = read_archive(read_object(file, what, ARCHIVE_BYTES, "turns", keep), what)
            for _ in turns():  # A broken turn must be found before the first is stored.
                pass
            return archive

        try:
            archive = await anyio.to_thread.run_sync(check, given)
        except OSError as error:
            raise AcpqError(f"cannot read {what}: {error}; check it, and the disk") from error
        yield archive, archive.turns or turns()  # acpx's archives keep their turns elsewhere.


def read_archive(content: object, what: str) -> Archive:
    fields = as_object(msgspec.json.decode(to_json(content, what, ARCHIVE_BYTES)))
    if not isinstance(version := fields.get("format_version"), int):
        raise UsageError(f"{what} is no session archive; give a file from `sessions export`")
    if version > _VERSION:
        raise NewerFormatError(f"{what} has format {version}, which is too new; upgrade acpq")
    archive = convert(fields if "turns" in fields else _from_acpx(fields, what), Archive, what)
    for number, turn in enumerate(archive.turns):
        _check_turn(turn, number, what)
    return archive


def _check_turn(turn: TurnView, number: int, what: str) -> None:
    if not all(isinstance(block.get("text", ""), str) for block in turn.prompt):
        raise UsageError(f"{what} has text that is no string at `$.turns[{number}].prompt`")


async def store_archive(
    store: Store, session: ArchivedSession, turns: Iterable[TurnView], scope: SessionScope
) -> SavedSession:
    """Write the transcript, and give a session that points at its last turn."""
    owner, last, count = new_id(), None, 0
    for each in turns:
        turn = TranscriptTurn(
            each.run_id,
            last,
            each.started_at.timestamp(),
            each.ended_at.timestamp(),
            await store.objects.put_value(owner, each.prompt),
            await store.objects.put_value(owner, each.reply),
            each.outcome,
            tuple(each.tools),
            each.usage,
        )
        last = await write_turn(store, owner, turn)
        count += 1
    conversation = Conversation(
        owner,
        session.setup,
        session.acp_session_id,
        last_turn=last,
        turns=count,
        adopted=session.adopted,
        reported_cost=session.reported_cost,
    )
    created = session.created_at.timestamp()
    return SavedSession(scope, conversation, created, time.time(), session.usage)


def _from_acpx(fields: Json, what: str) -> Json:
    session = as_object(fields.get("session"))
    if not (state := as_object(session.get("state"))):
        raise UsageError(f"{what} has no turns; give a whole file from `sessions export`")
    kept = as_object(state.get("acpx"))
    options = as_object(kept.get("desired_config_options"))
    setup = {
        "mode": kept.get("desired_mode_id"),
        "model": dig(kept, "session_options", "model"),
        "options": [msgspec.to_builtins(NamedValue(*option)) for option in options.items()],
    }
    ours = {
        "agent": session.get("agent_name") or session.get("agent"),
        "acp_session_id": state.get("acp_session_id"),
        "setup": setup,
    }
    turns = _acpx_turns(as_objects(state.get("messages")), session.get("updated_at"))
    return fields | {"session": session | ours, "turns": turns}


def _acpx_turns(messages: list[Json], when: object) -> list[Json]:
    turns: list[Json] = []
    for message in messages:
        parts = as_objects(dig(message, "User", "content") or dig(message, "Agent", "content"))
        texts = [part["Text"] for part in parts if isinstance(part.get("Text"), str)]
        if "User" in message:
            blank = {"runId": "", "outcome": "ok", "reply": "", "tools": [], "usage": {}}
            prompt = [text_block(text) for text in texts]
            turns.append(blank | {"startedAt": when, "endedAt": when, "prompt": prompt})
        elif turns:
            turns[-1]["reply"] += "".join(texts)
            turns[-1]["tools"] += [str(n) for p in parts if (n := dig(p, "ToolUse", "name"))]
    return turns
