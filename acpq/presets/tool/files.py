"""The files through which a worker and the agent's tool communicate, even inside a sandbox.

They are in the run's directory, where the agent may write. None is a durable record: each turn
starts by rewriting them from the run's state. The worker is outside the sandbox, so it follows
no symbolic link that an agent has put there.
"""

import fcntl
import os
import shlex
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from acpq.errors import UsageError
from acpq.util.limits import MIB
from acpq.util.nofollow import open_in, open_parent
from acpq.util.text import well_formed
from acpq.wire.presets import MemoryEntry, Preset, PresetState, ToolAction

TOOL = "tool"
MOST_ACTION_BYTES = 2 * MIB

_MOST_WORKING_BYTES = 64 * MIB
_RUNS = ".acpq/runs"
_decode_action = msgspec.json.Decoder(ToolAction).decode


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
        # The path to the working directory may have the user's own links, which are resolved once.
        cwd = Path(os.path.realpath(directory.parents[2]))
        self._resolved = cwd.joinpath(*directory.parts[-3:])
        self._turn_input = self._resolved / ".turn/briefing.json"
        self._acts = self._resolved / ".turn/acts.jsonl"

    def prepare(self) -> None:
        # This check only gives the clearer error. Each write guards itself.
        for path in self._acts.parents[:4]:
            if path.is_symlink():
                raise UsageError(f"{path} is a symbolic link; remove it, and retry the run")
        if not os.path.lexists(ignored := self._resolved.parent / ".gitignore"):
            _write(ignored, b"*\n")
        argv = [sys.executable, "-I", "-m", "acpq.presets.tool", str(self.directory)]
        _write(
            self._resolved / TOOL, os.fsencode(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n'), 0o755
        )

    def open_turn(self, turn_input: TurnInput) -> float:
        """Write the turn's input.

        Returns the file system's time, which may lag behind the clock.
        """
        self.prepare()
        _write(self._acts, b"")
        return _write(self._turn_input, msgspec.json.encode(turn_input))

    def close_turn(self) -> None:
        self.discard(self._turn_input.name)

    def turn_input(self) -> TurnInput:
        try:
            return msgspec.json.decode(self._turn_input.read_bytes(), type=TurnInput)
        except (FileNotFoundError, msgspec.DecodeError):
            raise UsageError("no turn is under way; outside one, use `acpq emit`") from None

    def acts(self) -> list[ToolAction]:
        acts = []
        with (
            suppress(OSError),
            open_parent(self._acts) as folder,
            open(self._acts.name, "rb", opener=partial(open_in, folder)) as file,
        ):
            for line in (file.read(2 * MOST_ACTION_BYTES) or b"").split(b"\n")[:-1]:
                with suppress(ValueError, msgspec.DecodeError, RecursionError):
                    acts.append(_decode_action(line))
        return acts

    @contextmanager
    def locked(self) -> Iterator[None]:
        """An agent may run several commands at once."""
        with self._turn_input.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def record(self, action: ToolAction) -> None:
        with self._acts.open("ab") as file:
            if file.tell() > MOST_ACTION_BYTES:
                raise UsageError("this turn has used the tool too much; end it")
            file.write(msgspec.json.encode(action) + b"\n")

    def keep(self, what: str, iteration: int, text: str) -> None:
        """Save a prompt or an output for the tool's `inspect`. The run stores its own copy."""
        with suppress(OSError):
            _write(self.kept(what, iteration), text.encode(errors="replace"))

    def save(self, name: str, content: bytes) -> None:
        _write(self._turn_input.with_name(name), content)

    def saved(self, name: str) -> bytes:
        with (
            open_parent(self._turn_input) as folder,
            open(name, "rb", opener=partial(open_in, folder)) as file,
        ):
            return file.read() or b""

    def discard(self, name: str) -> None:
        with suppress(OSError), open_parent(self._turn_input) as folder:
            os.unlink(name, dir_fd=folder)

    def working_files(self) -> dict[str, bytes]:
        """The plain files that roles have written here, by relative path, as far as they fit."""
        found, room = {}, _MOST_WORKING_BYTES
        for folder, _, names in os.walk(self._resolved):
            for path in (Path(folder, name) for name in sorted(names)):
                if (relative := path.relative_to(self._resolved)).parts[0] in (TOOL, ".turn"):
                    continue
                with (
                    suppress(OSError),
                    open_parent(path) as parent,
                    open(path.name, "rb", opener=partial(open_in, parent)) as file,
                ):
                    facts = os.fstat(file.fileno())
                    is_text_name = str(relative) == well_formed(str(relative))
                    if stat.S_ISREG(facts.st_mode) and facts.st_size <= room and is_text_name:
                        found[str(relative)] = file.read(facts.st_size)
                        room -= facts.st_size
        return found

    def put(self, name: str, content: bytes) -> None:
        """Write a working file."""
        _write(self._resolved / name, content)

    def kept(self, what: str, iteration: int) -> Path:
        return self._turn_input.with_name(f"{what}-{iteration}.md")


def _write(path: Path, content: bytes, mode: int = 0o644) -> float:
    """Write a new file in place of whatever is there, and return its modification time."""
    with open_parent(path, create=True) as folder:
        with suppress(FileNotFoundError):
            os.unlink(path.name, dir_fd=folder)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(path.name, flags, mode, dir_fd=folder), "wb") as file:
            file.write(content)
            file.flush()
            return os.fstat(file.fileno()).st_mtime
