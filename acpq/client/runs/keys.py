"""A key stands for one task. Asking for another under the same key is refused."""

from acpq.client.connection import ClientConnection
from acpq.config.options import RUN_OPTIONS
from acpq.errors import UsageError
from acpq.history.journal import no_such_run, read_spec
from acpq.wire.runs import RunSpec


async def check_key(link: ClientConnection, run: str, wanted: RunSpec) -> RunSpec | None:
    """The spec of the run that already has this key, if any. Raises if its task differs."""
    found = await link.head(run)
    if found and found[0].cleaned:
        raise no_such_run(run, is_cleaned=True)
    if not found or not found[0].kind:
        return None
    stored = await read_spec(link.store, run)
    theirs, ours = _task(stored), _task(wanted)
    if differing := [part for part in ours if ours[part] != theirs.get(part)]:
        raise UsageError(
            f"the key belongs to the run {run}, which has another {differing[0]}; "
            f"use another key, or follow that run with `acpq runs watch {run}`"
        )
    return stored


def _task(spec: RunSpec) -> dict[str, object]:
    """What decides the answer. Limits, permissions and the environment may differ."""
    options, program = spec.options, spec.program
    return {
        "command": spec.kind,
        "session": spec.session,
        # The same flow may be submitted from another checkout.
        "flow or preset": (program.graphs, program.code and program.code.bundle.digest),
        "input" if spec.kind == "flow" else "prompt": spec.input,
        **{row.flag[2:]: row.read(options) for row in RUN_OPTIONS.values() if row.defines_task},
        "model or agent setting": options.setup,
        "base": options.base,
        "directory": (options.place, options.cwd, options.worktree is None),
    }
