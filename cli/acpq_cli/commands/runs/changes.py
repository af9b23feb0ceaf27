"""`runs diff` and `runs apply`."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Annotated

import msgspec

from acpq.client.client import Client
from acpq.errors import ConflictError
from acpq.history.views import RunSummary
from acpq.util.limits import MIB
from acpq_cli.flags.common import OutputFlags, text
from acpq_cli.flags.selection import RunId
from acpq_cli.parsing.parameters import Option
from acpq_cli.render.formats import chosen_format, show_json
from acpq_cli.render.streams import Style, err, notice, out
from acpq_cli.render.worktrees import count_files

Items = Annotated[
    list[str] | None, text("Only the worktree of this fork item; repeatable.", metavar="ITEM")
]
Checkout = Annotated[
    Path | None, text("The checkout to use. [the one that the run came from]", metavar="DIR")
]

_STYLES: dict[str, Style] = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}


async def diff(
    run_id: RunId,
    output: OutputFlags,
    item: Items = None,
    cwd: Checkout = None,
    name_only: Annotated[bool, Option("--name-only", help="List the files only.")] = False,
    stat: Annotated[bool, Option("--stat", help="Count the changed lines of each file.")] = False,
) -> None:
    """Show what a run has changed in its worktrees, as a patch for `git apply`.

    Example: acpq runs diff k3f9 --item 2
    """
    chosen = chosen_format(output)
    is_json = chosen in ("json", "events")
    with TemporaryFile() as patches:
        async with Client(on_notice=notice) as client:
            handle = await client.run(run_id)
            diffs = await handle.diff(*item or (), cwd=cwd, into=None if is_json else patches)
        if is_json:
            return show_json([msgspec.to_builtins(each) | {"patch": each.text} for each in diffs])
        patches.seek(0)
        for each in diffs:
            if len(diffs) > 1:
                out.line(f"# item {each.item}, on {each.git_branch}", "yellow")
            if name_only or chosen == "quiet":
                out.verbatim("".join(f"{path}\n" for path in each.files))
            elif stat:
                out.verbatim(each.stat)
            else:
                _show_patch(patches, each.patch_size)
    if chosen == "text" and not any(each.files for each in diffs):
        err.line("No file has changed.", "dim")
    return None


async def apply(
    run_id: RunId,
    output: OutputFlags,
    item: Items = None,
    cwd: Checkout = None,
    exclude: Annotated[
        list[str] | None, text("Leave out this file, folder or glob; repeatable.", metavar="PATH")
    ] = None,
) -> int:
    """Merge a run's changes into your files, uncommitted. A conflict changes nothing.

    Example: acpq runs apply k3f9 --item 0 --item 2
    """
    chosen = chosen_format(output)
    async with Client(on_notice=notice) as client:
        handle = await client.run(run_id)
        note_if_unfinished(await handle.summary(), "applies", notice)
        try:
            applied = await handle.apply(*item or (), cwd=cwd, exclude=exclude or ())
        except ConflictError as error:
            if chosen not in ("json", "events"):
                raise
            show_json({"files": [], "conflicts": error.files})
            err.line(f"acpq: {error}", "red")
            return error.exit_code
    if chosen in ("json", "events"):
        show_json(msgspec.to_builtins(applied) | {"conflicts": []})
        return 0
    out.verbatim("".join(f"{path}\n" for path in applied.files))
    if chosen == "text" and applied.files:
        err.line(f"Changed {count_files(applied.files)} in {applied.directory}.", "dim")
    elif chosen == "text" and applied.directory:
        err.line(f"Nothing to do: {applied.directory} has these changes.", "dim")
    elif chosen == "text":
        err.line("Nothing to do: the run changed no file.", "dim")
    return 0


def note_if_unfinished(run: RunSummary, verb: str, note: Callable[[str], None]) -> None:
    if not run.is_final:
        note(f"the run has not ended, so this {verb} its finished steps only")
    elif not run.ok:
        note(f"the run did not complete ({run.status}), so its changes may be unfinished")


def _show_patch(patches: IO[bytes], size: int) -> None:
    """The file's next `size` bytes."""
    out.flush()
    while part := patches.readline(size) if out.is_terminal else patches.read(min(size, MIB)):
        size -= len(part)
        if out.is_terminal:
            line = part.decode(errors="replace")
            out.write(line, _STYLES.get(line[:1], ""))
        else:
            out.file.buffer.write(part)
