"""`approvals`: everything that waits for a person."""

from typing import Annotated

from acpq.history.reports import step_label
from acpq.history.views import Approval
from acpq.util.text import one_line
from acpq_cli.context import CommandContext
from acpq_cli.flags.selection import ListFlags
from acpq_cli.following.asking import summary_text
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.render.formats import ago

ApprovalId = Annotated[str, Argument(metavar="ID", help="An approval's id, or the start of it.")]


async def list_(
    context: CommandContext,
    filters: ListFlags,
    run: Annotated[str | None, Option(metavar="ID", help="Only those of this run.")] = None,
) -> None:
    """List the permission requests, checkpoints and logins that wait, oldest first.

    Example: acpq approvals list --format json
    """
    client = await context.connect()
    waiting = await client.approvals.list(run and (await client.run(run)).run_id)
    approvals = filters.select(waiting, summary_text)
    if context.format != "text":
        context.show(approvals, "", [approval.id for approval in approvals])
    elif not approvals:
        context.err.line(filters.empty_message("Nothing waits."), "dim")
    else:
        for index, approval in enumerate(approvals):
            context.out.write("\n" if index else "")
            _print(context, approval)


async def show(context: CommandContext, approval_id: ApprovalId) -> None:
    """Show a question in full: the command, the diff, or the checkpoint's summary.

    Example: acpq approvals show k3f9
    """
    client = await context.connect()
    approval = await client.approvals.get(approval_id)
    if context.format == "text":
        _print(context, approval)
    else:
        context.show(approval, summary_text(approval))


async def allow(context: CommandContext, approval_id: ApprovalId) -> None:
    """Allow a permission request, or say that a login is mended.

    Example: acpq approvals allow k3f9
    """
    client = await context.connect()
    await client.approvals.allow(approval := await client.approvals.get(approval_id))
    _confirm(context, approval, "allowed")


async def deny(context: CommandContext, approval_id: ApprovalId) -> None:
    """Deny a permission request.

    Example: acpq approvals deny k3f9
    """
    client = await context.connect()
    await client.approvals.deny(approval := await client.approvals.get(approval_id))
    _confirm(context, approval, "denied")


async def answer(
    context: CommandContext,
    approval_id: ApprovalId,
    value: Annotated[str, Argument(help="Text or a choice, or JSON if the node has output=.")],
) -> None:
    """Answer a checkpoint.

    Example: acpq approvals answer k3f9 ship
    """
    client = await context.connect()
    approval = await client.approvals.get(approval_id)
    await client.approvals.answer_text(approval, value)
    _confirm(context, approval, "answered")


def _print(context: CommandContext, approval: Approval) -> None:
    """Print the whole question. A table could cut off the dangerous end of a command."""
    facts = [approval.id, approval.kind, ago(approval.asked_at), one_line(_answers(approval), 300)]
    if approval.label:
        facts.insert(2, step_label(approval.node, approval.branch, approval.label))
    context.out.line("  ".join(facts), "bold")
    context.out.line("  " + summary_text(approval).replace("\n", "\n  "))


def _answers(approval: Approval) -> str:
    return "allow|deny" if approval.kind == "permission" else "|".join(approval.choices or ["any"])


def _confirm(context: CommandContext, approval: Approval, result: str) -> None:
    fields = {"id": approval.id, "runId": approval.run_id, "result": result}
    context.show(fields, f"{approval.id} {result}", [approval.id])
