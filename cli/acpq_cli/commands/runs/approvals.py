"""`approvals`: everything that waits for a person."""

from typing import Annotated

from acpq.client.client import Client
from acpq.config.settings import Format
from acpq.history.views import Approval
from acpq.util.text import one_line
from acpq_cli.flags.common import OutputFlags
from acpq_cli.following.asking import summary_text
from acpq_cli.parsing.parameters import Argument
from acpq_cli.render.formats import ago, chosen_format, show_json
from acpq_cli.render.streams import err, notice, out

ApprovalId = Annotated[str, Argument(metavar="ID", help="An approval's id, or the start of it.")]


async def list_(output: OutputFlags) -> None:
    """List the permission requests and checkpoints that wait, oldest first.

    Example: acpq approvals list --format json
    """
    chosen = chosen_format(output)
    async with Client(on_notice=notice) as client:
        approvals = await client.approvals.list()
    if chosen in ("json", "events"):
        show_json(approvals)
    elif chosen == "quiet":
        for approval in approvals:
            out.line(approval.id)
    elif not approvals:
        err.line("Nothing waits.", "dim")
    else:
        for index, approval in enumerate(approvals):
            out.write("\n" if index else "")
            _print(approval)


async def show(approval_id: ApprovalId, output: OutputFlags) -> None:
    """Show one question whole: the command, the diff, or the checkpoint's summary.

    Example: acpq approvals show k3f9
    """
    chosen = chosen_format(output)
    async with Client(on_notice=notice) as client:
        approval = await client.approvals.get(approval_id)
    if chosen in ("json", "events"):
        show_json(approval)
    elif chosen == "quiet":
        out.line(summary_text(approval))
    else:
        _print(approval)


async def allow(approval_id: ApprovalId, output: OutputFlags) -> None:
    """Allow a permission request.

    Example: acpq approvals allow k3f9
    """
    chosen = chosen_format(output)
    async with Client(on_notice=notice) as client:
        await client.approvals.allow(approval := await client.approvals.get(approval_id))
    _confirm(approval, "allowed", chosen)


async def deny(approval_id: ApprovalId, output: OutputFlags) -> None:
    """Deny a permission request.

    Example: acpq approvals deny k3f9
    """
    chosen = chosen_format(output)
    async with Client(on_notice=notice) as client:
        await client.approvals.deny(approval := await client.approvals.get(approval_id))
    _confirm(approval, "denied", chosen)


async def answer(
    approval_id: ApprovalId,
    value: Annotated[str, Argument(help="Text or a choice; JSON if the node's output= asks.")],
    output: OutputFlags,
) -> None:
    """Answer a checkpoint.

    Example: acpq approvals answer k3f9 ship
    """
    chosen = chosen_format(output)
    async with Client(on_notice=notice) as client:
        approval = await client.approvals.get(approval_id)
        await client.approvals.answer_text(approval, value)
    _confirm(approval, "answered", chosen)


def _print(approval: Approval) -> None:
    """A table would cut the question short, and the end of a command matters as much."""
    facts = (approval.id, approval.kind, ago(approval.asked_at), one_line(_answers(approval), 300))
    out.line("  ".join(facts), "bold")
    out.line("  " + summary_text(approval).replace("\n", "\n  "))


def _answers(approval: Approval) -> str:
    return "allow|deny" if approval.kind == "permission" else "|".join(approval.choices or ["any"])


def _confirm(approval: Approval, result: str, chosen: Format) -> None:
    if chosen in ("json", "events"):
        show_json({"id": approval.id, "runId": approval.run_id, "result": result})
    else:
        out.line(approval.id if chosen == "quiet" else f"{approval.id} {result}")
