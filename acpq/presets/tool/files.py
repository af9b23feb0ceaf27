"""The files through which a worker and the agent's tool communicate, even inside a sandbox.

They are in the run's directory, where the agent may write. None is a durable record: each turn
starts by rewriting them from the run's state.
"""

import fcntl
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from acpq.errors import UsageError
from acpq.util.limits import MIB
from acpq.wire.presets import MemoryEntry, Preset, PresetState, ToolAction

TOOL = "tool"
MOST_ACT_BYTES = 2 * MIB

_RUNS = ".acpq/runs"
_decode_act = msgspec.json.Decoder(ToolAction).decode


class TurnInput(Struct):
    """What the tool knows at the start of a turn."""

    preset: Preset
    state: PresetState
    project_memory: list[MemoryEntry]


def state_directory(cwd: str | Path, origin: str) -> Path:
    return Path(cwd, _RUNS, origin)


class ToolFiles:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._turn_input = directory / ".turn/briefing.json"
        self._acts = directory / ".turn/acts.jsonl"

    def prepare(self) -> None:
        self._turn_input.parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(ignored := self.directory.parent / ".gitignore"):
            _write(ignored, b"*\n")
        argv = [sys.executable, "-I", "-m", "acpq.presets.tool", str(self.directory)]
        _write(
            self.directory / TOOL, os.fsencode(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n'), 0o755
        )

    def open_turn(self, turn_input: TurnInput) -> float:
        """Write the turn's input.

        Returns the file system's time, which may lag behind the clock.
        """
        self.prepare()
        _write(self._acts, b"")
        _write(self._turn_input, msgspec.json.encode(turn_input))
        return self._turn_input.stat().st_mtime

    def close_turn(self) -> None:
        with suppress(OSError):
            self._turn_input.unlink()

    def turn_input(self) -> TurnInput:
        try:
            return msgspec.json.decode(self._turn_input.read_bytes(), type=TurnInput)
        except (FileNotFoundError, msgspec.DecodeError):
            raise UsageError("no turn is under way; outside one, use `acpq emit`") from None

    def acts(self) -> list[ToolAction]:
        acts = []
        with (
            suppress(OSError),
            open(os.open(self._acts, os.O_RDONLY | os.O_NONBLOCK), "rb") as file,
        ):
            for line in (file.read(2 * MOST_ACT_BYTES) or b"").split(b"\n")[:-1]:
                with suppress(ValueError, msgspec.DecodeError, RecursionError):
                    acts.append(_decode_act(line))
        return acts

    @contextmanager
    def locked(self) -> Iterator[None]:
        """An agent may run several commands at once."""
        with self._turn_input.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def record(self, act: ToolAction) -> None:
        with self._acts.open("ab") as file:
            if file.tell() > MOST_ACT_BYTES:
                raise UsageError("this turn has used the tool too much; end it")
            file.write(msgspec.json.encode(act) + b"\n")

    def keep(self, what: str, iteration: int, text: str) -> None:
        """Save a prompt or an output for the tool's `inspect`. The run stores its own copy."""
        with suppress(OSError):
            _write(self.kept(what, iteration), text.encode(errors="replace"))

    def kept(self, what: str, iteration: int) -> Path:
        return self._turn_input.with_name(f"{what}-{iteration}.md")


def _write(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Write a new file, so that a symlink left there by an agent is not followed."""
    path.unlink(missing_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
