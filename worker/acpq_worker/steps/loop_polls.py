"""Running a loop's --each command, and telling the loop what is new in its output."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from acpq.bus.records import items
from acpq.bus.store import Store
from acpq.errors import UsageError
from acpq.flows.items import parse_items
from acpq.rules.items import is_news, needs_input
from acpq.util import crashpoints
from acpq.util.durations import format_duration
from acpq.util.limits import OUTPUT_BYTES
from acpq.util.text import decode_text, one_line
from acpq.wire.items import UNREACHABLE, ItemReport, LoopItem, item_id
from acpq.wire.loops import LoopCheck
from acpq.wire.outcomes import Failure
from acpq_worker.jobs.attempt import Attempt, StepError, describe_exit
from acpq_worker.sandbox.confinement import ConfinedSpawner
from acpq_worker.steps.commands import run_command

_TEMPORARY_FAILURE = 75  # EX_TEMPFAIL in sysexits.h


async def run_poll(
    store: Store,
    spawner: ConfinedSpawner,
    attempt: Attempt,
    check: LoopCheck,
    cwd: str,
    env: Mapping[str, str],
) -> bytes:
    assert check.loop
    assert check.command
    assert check.key_path
    limit, output = attempt.job.timeout or None, bytearray()
    stdin = b"".join(map(_line_for, await items.open_items(store, check.loop)))
    argv = ["/bin/sh", "-c", check.command]
    code, tail = await run_command(
        spawner, attempt, argv, cwd=cwd, env=env, limit=limit, stdin=stdin, output=output
    )
    if code is None:
        message = f"--each did not end within {format_duration(limit or 0)}; raise --cmd-timeout"
        raise StepError(Failure("timeout", message))
    if code and len(output) <= OUTPUT_BYTES:
        said = one_line(tail.strip().rpartition("\n")[2])
        is_temporary = code == _TEMPORARY_FAILURE
        what = "cannot reach its source" if is_temporary else describe_exit(code)
        message = f"--each {what}{f': {said}' if said else ''}"
        raise StepError(Failure(UNREACHABLE if is_temporary else "command", message))
    try:
        found = parse_items(decode_text(bytes(output), "it", OUTPUT_BYTES), check.key_path)
    except UsageError as error:
        raise StepError(Failure("output", f"the output of --each is unusable: {error}")) from None
    attempt.item_reports = await _news_in(store, check.loop, found)
    crashpoints.passed("items.polled")
    return msgspec.json.encode({"items": len(found), "news": len(attempt.item_reports)})


async def _news_in(
    store: Store, loop: str, found: list[tuple[ItemReport, bytes]]
) -> tuple[ItemReport, ...]:
    news = []
    for report, encoded in found:
        known = await items.read_item(store, loop, item_id(report.key))
        if needs_input(known, report):
            # The loop owns the item, since the poll's own run is cleaned at once.
            news.append(replace(report, input=await store.objects.put(loop, encoded)))
        elif is_news(known, report):
            news.append(report)
    return tuple(news)


def _line_for(item: LoopItem) -> bytes:
    facts = {
        "key": item.key,
        "state": item.state,
        "revision": item.revision,
        "title": item.title,
        "links": item.links,
        "runId": item.runs[-1] if item.runs else None,
        "runs": item.run_count,
        "message": item.message,
        "code": item.code if item.message else None,
    }
    return msgspec.json.encode(facts) + b"\n"
