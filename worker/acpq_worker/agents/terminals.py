"""ACP's `terminal/*` methods for one session."""

import codecs
import errno
import os
import re
import signal
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import anyio
import msgspec
from anyio.abc import TaskGroup

from acpq.acp.peer import METHOD_NOT_FOUND, NOT_FOUND, RpcError
from acpq_worker.agents.files import confine, parse, refused
from acpq_worker.processes import Child, Spawner, SpawnError
from acpq_worker.sandbox.confinement import ConfinedSpawner

DEFAULT_OUTPUT_LIMIT = 64 << 10
LARGEST_OUTPUT_LIMIT = 4 << 20
MOST_TERMINALS = 64

_SHELL_SYNTAX = re.compile(r"""[\s|&;<>()$`\\"'*?\[\]{}~=]""")
_NOT_A_PROGRAM = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)


class _Variable(msgspec.Struct):
    name: str
    value: str


class _Create(msgspec.Struct, rename="camel"):
    command: Annotated[str, msgspec.Meta(min_length=1)]
    args: list[str] | None = None
    env: list[_Variable] | None = None
    cwd: str | None = None
    output_byte_limit: Annotated[int, msgspec.Meta(ge=0)] | None = None


class _Named(msgspec.Struct, rename="camel"):
    terminal_id: str


class _Terminal:
    """A command and the tail of its output."""

    def __init__(self, child: Child, limit: int) -> None:
        self.child = child
        self.finished = anyio.Event()
        self._limit = limit
        self._tail = bytearray()  # Always whole UTF-8 characters.
        self._truncated = False

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._collect)
                await self.child.wait()
                await self.child.stop()
        finally:
            await self.child.stop()
            self.finished.set()

    async def _collect(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async for chunk in self.child.stdout:
            self._keep(decoder.decode(chunk))
        self._keep(decoder.decode(b"", final=True))

    def _keep(self, text: str) -> None:
        self._tail += text.encode()
        if (cut := len(self._tail) - self._limit) > 0:
            while cut < len(self._tail) and self._tail[cut] & 0xC0 == 0x80:
                cut += 1
            del self._tail[:cut]
            self._truncated = True

    def output(self) -> dict[str, Any]:
        result: dict[str, Any] = {"output": self._tail.decode(), "truncated": self._truncated}
        if self.finished.is_set():
            result["exitStatus"] = self.exit_status()
        return result

    def exit_status(self) -> dict[str, Any]:
        code = self.child.returncode
        if code is None or code >= 0:
            return {"exitCode": code, "signal": None}
        try:
            name = signal.Signals(-code).name
        except ValueError:  # Most real-time signals have no name.
            name = f"SIG{-code}"
        return {"exitCode": None, "signal": name}


class Terminals:
    """The commands that an agent runs through its client. Permission is the caller's business."""

    def __init__(
        self, spawner: Spawner | ConfinedSpawner, tasks: TaskGroup, cwd: str, env: Mapping[str, str]
    ) -> None:
        self._spawner = spawner
        self._tasks = tasks
        self._cwd = cwd
        self._env = env
        self._terminals: dict[str, _Terminal] = {}
        # Held while one is created, so that `kill_all` cannot miss a command that is starting.
        self._creating = anyio.Lock(fast_acquire=True)

    async def handle(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        match method:
            case "terminal/create":
                request = parse(params, _Create)
                async with self._creating:
                    return {"terminalId": await self._create(request)}
            case "terminal/output":
                return self._terminals[self._find(params)].output()
            case "terminal/wait_for_exit":
                terminal = self._terminals[self._find(params)]
                await terminal.finished.wait()
                return terminal.exit_status()
            case "terminal/kill":
                await _end([self._terminals[self._find(params)]])
                return {}
            case "terminal/release":
                await _end([self._terminals.pop(self._find(params))])
                return {}
        raise RpcError(METHOD_NOT_FOUND, f"Method not found: {method}")

    async def kill_all(self) -> None:
        """End every command. Its output and exit status can still be asked for."""
        with anyio.CancelScope(shield=True):
            async with self._creating:
                terminals = list(self._terminals.values())
            await _end(terminals)

    async def release_all(self) -> None:
        with anyio.CancelScope(shield=True):
            async with self._creating:
                terminals, self._terminals = self._terminals, {}
            await _end(terminals.values())

    def _find(self, params: dict[str, Any]) -> str:
        name = parse(params, _Named).terminal_id
        if name not in self._terminals:
            raise RpcError(NOT_FOUND, f"Resource not found: terminal {name!r}")
        return name

    async def _create(self, request: _Create) -> str:
        cwd = self._cwd if request.cwd is None else str(confine(self._cwd, request.cwd))
        self._make_room()
        try:
            child = await self._spawn(request, cwd)
        except SpawnError as error:
            raise refused(str(error)) from None
        child.close_stdin()
        limit = request.output_byte_limit
        terminal = _Terminal(
            child, DEFAULT_OUTPUT_LIMIT if limit is None else min(limit, LARGEST_OUTPUT_LIMIT)
        )
        try:
            self._tasks.start_soon(terminal.run)
        except RuntimeError:
            await child.stop(gently=False)
            raise refused("The session is closed") from None
        name = f"term-{os.urandom(8).hex()}"
        self._terminals[name] = terminal
        return name

    def _make_room(self) -> None:
        """At the limit, forget the oldest finished terminal. Some agents never release any."""
        if len(self._terminals) < MOST_TERMINALS:
            return
        for name, terminal in self._terminals.items():
            if terminal.finished.is_set():
                del self._terminals[name]
                return
        raise refused(f"{MOST_TERMINALS} terminals are running: release one first")

    async def _spawn(self, request: _Create, cwd: str) -> Child:
        env = {**self._env, **{variable.name: variable.value for variable in request.env or ()}}
        argv = [request.command, *(request.args or ())]
        try:
            return await self._spawner.spawn(argv, cwd=cwd, env=env, merge_stderr=True)
        except SpawnError as error:
            # Agents often send a whole command line. A program of that very name comes first.
            is_line = not request.args and _SHELL_SYNTAX.search(request.command)
            if not is_line or error.errno not in _NOT_A_PROGRAM:
                raise
        argv = ["/bin/sh", "-c", request.command]
        return await self._spawner.spawn(argv, cwd=cwd, env=env, merge_stderr=True)


async def _end(terminals: Iterable[_Terminal]) -> None:
    ending = list(terminals)
    for terminal in ending:
        terminal.child.begin_stop()  # All at once, so that they share one grace.
    for terminal in ending:
        await terminal.finished.wait()
