"""What the scripted agent remembers: sessions and counts, in memory or in a state directory."""

import fcntl
import hashlib
import json
import os
import re
import threading
from collections import Counter
from pathlib import Path

from acpq.testing.agent.wire import INTERNAL_ERROR, NOT_FOUND, ErrorResponse, Json

SESSION_ID = re.compile(r"sess-[0-9a-f]{16}")


class ExecutionCounts:
    """How often each thing has happened, in all processes that share the directory."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._in_memory = Counter[str]()
        self._lock = threading.Lock()

    def next(self, key: str) -> int:
        """Count one more, and return its number, from 1."""
        if self._directory is None:
            with self._lock:
                self._in_memory[key] += 1
                return self._in_memory[key]
        self._directory.mkdir(parents=True, exist_ok=True)
        with (self._directory / hashlib.sha256(key.encode()).hexdigest()).open("ab", 0) as tally:
            tally.write(b".")
            return tally.tell()  # An append is atomic, so each caller ends at its own offset.


class ScriptedSession:
    """A conversation. Its turns are stored; its mode and options die with the process."""

    def __init__(self, session_id: str, cwd: str) -> None:
        self.id = session_id
        self.cwd = cwd
        self.turns: list[Json] = []
        self.cost = 0.0
        self.setup: Json = {}
        self.mode = ""
        self.options: dict[str, str] = {}
        self.settled = threading.Event()
        self.settled.set()


class SessionStore:
    """Every session that can be found, and those that this process has open."""

    def __init__(self, directory: Path | None, *, exclusive: bool) -> None:
        self._directory = directory
        self._exclusive = exclusive
        self._known: dict[str, ScriptedSession] = {}
        self._open: dict[str, ScriptedSession] = {}
        self._locks: dict[str, int] = {}
        if directory:
            directory.mkdir(parents=True, exist_ok=True)

    def create(self, cwd: str) -> ScriptedSession:
        session = ScriptedSession(f"sess-{os.urandom(8).hex()}", cwd)
        self._known[session.id] = self._open[session.id] = session
        self._append(session, {"cwd": cwd})
        self._lock(session.id)
        return session

    def restore(self, session_id: str, cwd: str) -> ScriptedSession:
        session = self._open.get(session_id) or self._find(session_id)
        self._lock(session_id)
        session.cwd = cwd
        self._open[session_id] = session
        return session

    def get(self, session_id: str) -> ScriptedSession:
        if session_id not in self._open:
            raise ErrorResponse(NOT_FOUND, f"Resource not found: session {session_id} is not open")
        return self._open[session_id]

    def close(self, session: ScriptedSession, *, unlock: bool) -> None:
        del self._open[session.id]
        if unlock and session.id in self._locks:
            os.close(self._locks.pop(session.id))

    def all(self) -> list[ScriptedSession]:
        if self._directory is None:
            return list(self._known.values())
        files = sorted(self._directory.iterdir())
        return [self._find(file.name) for file in files if file.stat().st_size]

    def record_turn(self, session: ScriptedSession, prompt: str, reply: str) -> None:
        turn = {"prompt": prompt, "reply": reply, "cost": session.cost}
        session.turns.append(turn)
        self._append(session, turn)

    def charge(self, session: ScriptedSession, amount: float) -> None:
        """Stored at once, so that the total includes a turn that a kill cuts short."""
        session.cost = round(session.cost + amount, 9)
        self._append(session, {"cost": session.cost})

    def _find(self, session_id: str) -> ScriptedSession:
        if self._directory is None:
            if session_id in self._known:
                return self._known[session_id]
        elif SESSION_ID.fullmatch(session_id) and (file := self._directory / session_id).exists():
            # What follows the last newline is a record cut short by a kill.
            header, *records = map(json.loads, file.read_text().split("\n")[:-1])
            session = ScriptedSession(session_id, header["cwd"])
            session.turns = [record for record in records if "prompt" in record]
            session.cost = records[-1]["cost"] if records else 0.0
            return session
        raise ErrorResponse(NOT_FOUND, f"Resource not found: session {session_id}")

    def _append(self, session: ScriptedSession, record: Json) -> None:
        if self._directory:
            with (self._directory / session.id).open("ab", 0) as file:
                file.write(json.dumps(record).encode() + b"\n")

    def _lock(self, session_id: str) -> None:
        if not (self._exclusive and self._directory) or session_id in self._locks:
            return
        file = os.open(self._directory / session_id, os.O_RDONLY)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(file)
            message = f"Session {session_id} is locked by another process"
            raise ErrorResponse(INTERNAL_ERROR, message) from None
        self._locks[session_id] = file
