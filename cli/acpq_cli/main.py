"""The `acpq` command: finds the verb, runs it, and turns any error into a line and an exit code."""

import os
import sys
from contextlib import suppress

from acpq.errors import AcpqError, UsageError
from acpq_cli import gc_tuning, nats_import
from acpq_cli.parsing.argv import flag_value, has_switch, parse
from acpq_cli.parsing.command import CliCommand
from acpq_cli.parsing.fastpath import read_plain_line
from acpq_cli.parsing.registry import COMMANDS, DAEMONS

_BROKEN_PIPE = 141


def main() -> None:
    argv = sys.argv[1:]
    _reopen_closed_streams()
    nats_import.leave_out_unused_parts()
    try:
        code = _run(argv)
        sys.stdout.flush()
    except BaseException as raised:
        code = _report(raised, argv)
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    # Tearing down the interpreter would only add to every command's time.
    os._exit(code)


def _reopen_closed_streams() -> None:
    # In this order each takes its own descriptor, which would otherwise go to a socket or a lock.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _run(argv: list[str]) -> int:
    with gc_tuning.importing():
        line = parse(argv, lambda: _agent_names(argv))
        command = CliCommand(line.command) if line.command in COMMANDS else None
    if line.command not in DAEMONS:
        gc_tuning.collect_seldom()
    if command is None:
        from acpq_cli.parsing.overview import group_help, overview

        print(group_help(line.command) if line.command else overview())
        return 0
    if (values := read_plain_line(command.parameters, line.arguments)) is not None:
        return command.call(**values) or 0
    from acpq_cli.parsing import app

    return app.run_command(line.command, line.arguments)


def _agent_names(argv: list[str]) -> set[str]:
    from acpq.config.agents import agent_names
    from acpq.config.home import Home, expanded
    from acpq.config.settings import load_settings

    cwd = expanded(flag_value(argv, "--cwd") or ".").resolve()
    loaded = load_settings(Home.current(), cwd)
    # A run that names one of these is refused with the reason, which "no such agent" would hide.
    return agent_names(loaded.settings.agents) | loaded.untrusted_agents


def first_of(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _report(error: BaseException, argv: list[str]) -> int:
    from acpq_cli.render.errors import INTERRUPTED, show_error

    error = first_of(error)
    if isinstance(error, KeyboardInterrupt | InterruptedError):
        return INTERRUPTED
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else int(error.code is not None)
    if isinstance(error, BrokenPipeError):
        return _BROKEN_PIPE
    if os.environ.get("ACPQ_DEBUG"):
        import traceback

        traceback.print_exception(error)
    flagged_format = "json" if has_switch(argv, "--json") else flag_value(argv, "--format")
    with suppress(OSError):
        return show_error(explained(error), flagged_format)
    return 1


def explained(error: BaseException) -> AcpqError:
    if isinstance(error, AcpqError):
        return error
    if isinstance(error, FileNotFoundError) and not error.filename and _is_cwd_gone():
        return UsageError("the current directory is gone; change to one that exists")
    if isinstance(error, OSError):
        where = f" ({error.filename})" if error.filename else ""
        return AcpqError(f"{error.strerror or error}{where}; mend that, and try again")
    if isinstance(error, RuntimeError) and "home directory" in str(error):  # Path.home
        return UsageError("this user has no home directory; set HOME")
    return AcpqError(f"a fault in acpq: {error!r}; ACPQ_DEBUG=1 shows where, for a bug report")


def _is_cwd_gone() -> bool:
    try:
        os.getcwd()
    except FileNotFoundError:
        return True
    return False
