"""A backlog's `--each` command. It reads the loop's open items, and prints what is new."""

import os
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from acpq.backlog.folders import survey_folder
from acpq.backlog.status import KnownItem, TicketStatus, item_for
from acpq.backlog.texts import without_secrets
from acpq.errors import AcpqError, ForgeUnreachableError
from acpq.git.repository import Repository
from acpq.git.snapshots import in_thread
from acpq.wire.backlog import RENEW, BacklogSpec

# The worker sets ACPQ_PYTHON and ACPQ_BACKLOG, so the command is the same on every host.
POLL_COMMAND = '"$ACPQ_PYTHON" -P -m acpq.backlog.poll'

_TEMPORARY_FAILURE = 75


async def survey(
    spec: BacklogSpec,
    known: Mapping[str, KnownItem],
    cwd: Path,
    variables: Mapping[str, str],
    *,
    may_write: bool,
) -> list[TicketStatus]:
    if spec.forge is None:
        assert spec.folder is not None
        repository = await in_thread(partial(Repository.around, cwd, variables))
        return await in_thread(partial(survey_folder, Path(spec.folder), repository, known))
    from acpq.backlog.survey import ForgeSurvey, connect
    from acpq.forge import forge_token

    known = {
        key: replace(item, message=without_secrets(item.message or "", variables))
        for key, item in known.items()
    }
    async with connect(spec.forge, forge_token(variables)) as forge:
        await forge.check(spec.forge.label)
        return await ForgeSurvey(forge, spec.forge, spec.loop).statuses(known, may_write=may_write)


async def renew_claims(spec: BacklogSpec, known: Mapping[str, KnownItem]) -> None:
    from acpq.backlog.survey import ForgeSurvey, connect
    from acpq.forge import forge_token

    assert spec.forge is not None
    async with connect(spec.forge, forge_token(os.environ)) as forge:
        await ForgeSurvey(forge, spec.forge, spec.loop).renew_claims(known)


def main() -> int:
    spec = msgspec.json.decode(os.environ["ACPQ_BACKLOG"], type=BacklogSpec)
    lines = msgspec.json.Decoder(KnownItem).decode_lines(sys.stdin.buffer.read())
    known = {item.key: item for item in lines}
    statuses: list[TicketStatus] = []
    try:
        if RENEW in sys.argv:
            anyio.run(renew_claims, spec, known)
        else:
            statuses = anyio.run(partial(survey, spec, known, Path(), os.environ, may_write=True))
    except AcpqError as error:
        print(error, file=sys.stderr)
        return _TEMPORARY_FAILURE if isinstance(error, ForgeUnreachableError) else 1
    items = (item_for(status, known.get(status.key), spec.submission) for status in statuses)
    sys.stdout.buffer.write(msgspec.json.encode([item for item in items if item]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
