"""Carrying out a command from the editor, with the command line's own code."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import anyio
import msgspec
from anyio.streams.buffered import BufferedByteReceiveStream

from acpq.acp.frames import Json, dig
from acpq.client.runs.handle import RunHandle
from acpq.config.home import Home
from acpq.errors import AcpqError, NotFoundError, UsageError
from acpq.util.limits import MIB
from acpq_cli.acp_server.defaults import default_words
from acpq_cli.acp_server.following import follow_loop
from acpq_cli.acp_server.records import SessionFile
from acpq_cli.acp_server.session_tasks import SessionTask
from acpq_cli.acp_server.subcommands import CommandOutput, child, finish, run_child
from acpq_cli.context import CommandContext
from acpq_cli.flags.common import RunFlags
from acpq_cli.invoke import invoke
from acpq_cli.parsing import app, argv
from acpq_cli.parsing.command import CliCommand
from acpq_cli.parsing.registry import COMMANDS
from acpq_cli.render.streams import OutputStream

_GOES_ON = ("runs retry", "runs continue")
_STARTS_A_RUN = ("exec", "submit", *_GOES_ON)
_TAKES_OBJECTIVE = ("run", "chain run")
_WATCHES = ("runs watch", "runs wait", "loops watch")
_ERRORS = {2: UsageError, 4: NotFoundError}


class StartedCommand(NamedTuple):
    handle: RunHandle
    is_followed: bool


class WatchRequest(NamedTuple):
    name: str | None


@dataclass
class Dispatcher:
    task: SessionTask
    home: Home
    record: SessionFile
    flags: RunFlags

    @property
    def _cwd(self) -> Path:
        return self.record.cwd

    async def carry_out(
        self, words: list[str], attached: str
    ) -> StartedCommand | WatchRequest | CommandOutput | Json:
        """Run a command. Returns something to follow or show, or else the turn's response."""
        if words[0] == "watch":
            return _watch(words[1:])
        line = argv.parse(words, set)
        if line.command not in COMMANDS or argv.has_switch(line.arguments, "--help", "-h"):
            return await self._here(words)
        if line.command in _WATCHES:
            return _watch(line.arguments)
        command, name = CliCommand(line.command), line.command.split()
        arguments = line.arguments
        if any(parameter.name == "approve_all" for parameter in command.parameters):
            # These have the earlier run's options.
            flags = RunFlags() if line.command in _GOES_ON else self.flags
            arguments = [*default_words(flags, arguments), *arguments]
        is_followed = not argv.has_switch(arguments, "--no-wait", "--detach")
        if attached and line.command in _TAKES_OBJECTIVE:
            arguments = [*arguments, *["--"] * ("--" not in arguments), f"\n\n{attached}"]
        if command.takes_context:
            result = await self._here([*name, *arguments])
            return (
                StartedCommand(result.handle, is_followed)
                if isinstance(result, StartedCommand)
                else result
            )
        if line.command in _STARTS_A_RUN or (line.command == "loop" and is_followed):
            return await self._start(line.command, arguments, attached, is_followed)
        if line.command == "loop":
            arguments, stdin = _with_prompt("loop", arguments, attached)
            return _checked(await run_child([*name, *arguments], self._cwd, stdin))
        return _checked(await run_child([*name, *arguments], self._cwd))

    async def _here(self, words: list[str]) -> StartedCommand | CommandOutput:
        out, err = io.StringIO(), io.StringIO()
        streams = OutputStream(out), OutputStream(err)
        context = CommandContext(self.task.connect, self.home, self._cwd, *streams, can_ask=True)
        result = await invoke(words, context)
        if isinstance(result, RunHandle):
            if noted := err.getvalue().strip():
                self.task.chat.warn(noted)
            return StartedCommand(result, is_followed=True)
        return CommandOutput(result, out.getvalue(), err.getvalue())

    async def _start(
        self, command: str, arguments: list[str], attached: str, is_followed: bool
    ) -> StartedCommand | Json:
        arguments, stdin = _with_prompt(command, arguments, attached)
        client = await self.task.connect()
        # The child has no terminal, but the editor can answer its questions.
        ours = ["--non-interactive-permissions=wait"] if is_followed else []
        if command == "loop":
            return await self._loop([*ours, *_overriding(arguments, "--format=events")], stdin)
        arguments = _overriding(arguments, "--no-wait", "--format=quiet")
        said = _checked(await run_child([*command.split(), *ours, *arguments], self._cwd, stdin))
        if said.err.strip():
            self.task.chat.warn(said.err)
        return StartedCommand(await client.run(said.out.split()[-1]), is_followed)

    async def _loop(self, arguments: list[str], stdin: bytes) -> Json:
        """Run the loop in a child, so that it ends with the editor as it would with a terminal."""
        client = await self.task.connect()
        async with child(["loop", *arguments], self._cwd, stdin) as process:
            assert process.stdout is not None
            lines, loop_id = BufferedByteReceiveStream(process.stdout), None
            while loop_id is None:
                try:
                    event = msgspec.json.decode(await lines.receive_until(b"\n", MIB))
                except anyio.IncompleteRead:
                    said = _checked(await finish(process))
                    raise AcpqError(f"the loop did not start: {said.err}") from None
                except msgspec.DecodeError:
                    continue  # The flow's file printed it.
                loop_id = dig(event, "runId")
            self.record.add(loop=loop_id)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(finish, process)
                response = await follow_loop(self.task, await client.loops.get(loop_id))
                tasks.cancel_scope.cancel()
        return response


def _with_prompt(command: str, arguments: list[str], attached: str) -> tuple[list[str], bytes]:
    """Pass attachments on stdin, since they may be too large for arguments."""
    values = app.read_line(command, arguments)
    if attached and values.get("words") and not values.get("file"):
        return ["--file=-", *arguments], attached.encode()
    return arguments, b""


def _overriding(arguments: list[str], *flags: str) -> list[str]:
    """Add flags that set the format. The user's `--json` is dropped, since it would win."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return [*(word for word in arguments[:end] if word != "--json"), *flags, *arguments[end:]]


def _watch(arguments: list[str]) -> WatchRequest:
    if len(arguments) > 1 or any(word.startswith("-") for word in arguments):
        raise UsageError("watch takes a run's id or a loop's name, and nothing else; see `/runs`")
    return WatchRequest(arguments[0] if arguments else None)


def _checked(said: CommandOutput) -> CommandOutput:
    """Raise the command's error, if it failed and printed nothing on stdout."""
    if said.code and not said.out.strip():
        *detail, last = said.err.strip().split("\n")
        message = last.removeprefix("acpq: ") or f"the command ended with {said.code}"
        raise _ERRORS.get(said.code, AcpqError)("\n".join([message, *detail]))
    return said
