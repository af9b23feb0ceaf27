"""Asking the person at the terminal to answer a permission request or a checkpoint."""

import os
import sys
import termios

import anyio

from acpq.client.client import Client
from acpq.errors import NotFoundError, UsageError
from acpq.history.views import Approval
from acpq.util.jsontext import pretty_json
from acpq_cli.render.streams import err, notice, out

_POLL_SECONDS = 0.5


async def ask(client: Client, approval: Approval) -> bool:
    """Ask until an answer comes, here or elsewhere. Returns False if stdin has ended."""
    is_permission = approval.kind == "permission"
    where = f" {approval.label}" if approval.label else ""
    err.line(f"[{approval.kind}{where}] {summary_text(approval)}", "yellow")
    while True:
        choices = f" ({' / '.join(approval.choices)})" if approval.choices else ""
        # Discard what was typed before the question, so that it cannot count as the answer.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        err.write("Allow? [y/N] " if is_permission else f"Answer{choices}: ", "bold")
        err.flush()
        if (typed := await _read_line(client, approval)) is None:
            notice("that no longer waits for an answer")
            return True
        err.is_mid_line = not typed.endswith("\n")
        if not typed and not is_permission:
            return False
        try:
            if is_permission:
                await client.approvals.answer(approval, typed.strip().lower() in ("y", "yes"))
            elif typed.strip() or not approval.choices:
                words = typed.strip() if approval.choices else typed.rstrip("\r\n")
                await client.approvals.answer_text(approval, words)
            else:
                continue
        except UsageError as refusal:
            err.line(str(refusal), "red")
            continue
        except NotFoundError as error:
            notice(str(error))
        return True


def is_typed_at_a_prompt() -> bool:
    """A script has its caller's terminal too, but must not be stopped by a new question.

    Only an interactive shell makes a command the leader of a foreground job in the shell's session.
    """
    try:
        is_job = os.getpid() == os.tcgetpgrp(0) != os.getsid(0)
    except OSError:
        return False
    return is_job and out.is_terminal and err.is_terminal


async def confirm(question: str) -> bool:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    err.write(f"{question} [y/N] ", "bold")
    err.flush()
    await anyio.wait_readable(sys.stdin)
    typed = os.read(sys.stdin.fileno(), 1 << 16).decode(errors="replace")
    err.is_mid_line = not typed.endswith("\n")
    return typed.strip().lower() in ("y", "yes")


def summary_text(approval: Approval) -> str:
    if isinstance(approval.summary, str):
        return approval.summary
    return pretty_json(approval.summary)


async def _read_line(client: Client, approval: Approval) -> str | None:
    """Returns None if the question stops waiting before a line is typed."""
    while True:
        with anyio.move_on_after(_POLL_SECONDS):
            await anyio.wait_readable(sys.stdin)
            return os.read(sys.stdin.fileno(), 1 << 16).decode(errors="replace")
        if all(other.id != approval.id for other in await client.approvals.list(approval.run_id)):
            return None
