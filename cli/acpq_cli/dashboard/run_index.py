"""The runs that the page lists. Only the newest, the unfinished and the latest failures are read.

The stored endings and the index's keys tell which those are. A search reads the rest.
"""

import math
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import aclosing, suppress
from itertools import islice
from typing import Any

import anyio

from acpq.bus.layout import ENDINGS, INDEX
from acpq.bus.records import index
from acpq.bus.sweeping import stored_messages
from acpq.errors import NotFoundError
from acpq.history.reader import ClusterReader
from acpq.history.survey import read_summary
from acpq.history.views import RunSummary
from acpq.rules.cost_sums import interval_start
from acpq.util.ids import retry_id
from acpq.wire.kinds import LISTED_RUN_KINDS
from acpq.wire.totals import RunEnding
from acpq_cli.dashboard.search_words import read_words

LISTED = 50

_READS_PER_POLL = 150  # for the runs under way, and again for those that are queued
_RECOUNT_SECONDS = 60.0  # Only a recount finds out which runs were cleaned.
_REREAD_SECONDS = 5.0  # A flow under way gains branch keys.
_FAILED = ("failed", "timed_out")


class RunIndex:
    def __init__(self) -> None:
        self.completed = Counter[int]()  # by the quarter of an hour in which they ended
        self.failed = Counter[int]()
        self.is_counted = False
        self.search_wanted = anyio.Event()
        self._runs: dict[str, RunSummary] = {}  # the one read longest ago first
        self._stored: set[str] = set()
        self._walked: set[str] = set()  # those found as the newest
        self._endings: dict[str, RunEnding] = {}  # in the order of ending
        self._words: dict[str, str] = {}  # read only once somebody searches for words
        self._words_expire: dict[str, float] = {}
        self._needs_words = False
        self._last_ending = 0
        self._counted_at = -math.inf
        self._has_polled = False

    def name_of(self, run_id: str) -> str | None:
        return run.name if (run := self._runs.get(run_id)) else None

    def forget(self, run_id: str) -> None:
        self._runs.pop(run_id, None)
        self._endings.pop(run_id, None)
        self._words.pop(run_id, None)
        self._words_expire.pop(run_id, None)
        self._stored.discard(run_id)
        self._walked.discard(run_id)

    async def poll(self, reader: ClusterReader) -> None:
        """The first poll reads only the newest runs, so that the first page is quick."""
        await self._read_newest(reader)
        if not self._has_polled:
            self._has_polled = True
            self.is_counted = not self._walked
            return
        await self._read_endings(reader)
        if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            stored = {key.rpartition(".")[2] for key in await reader.store.js.keys(INDEX)}
            for run_id in {*self._stored, *self._endings} - stored:
                self.forget(run_id)
            self._stored, self._counted_at = stored, time.monotonic()
        unread = self._stored - self._endings.keys() - self._runs.keys()
        unfinished = [run for run in self._runs.values() if not run.is_final]
        due = [
            *(run.run_id for run in unfinished if run.run_id in self._endings),
            *islice(unread, _READS_PER_POLL),
            *[run.run_id for run in unfinished if run.status != "queued"][:_READS_PER_POLL],
            *[run.run_id for run in unfinished if run.status == "queued"][:_READS_PER_POLL],
            *(run_id for run_id in self._latest_endings() if run_id not in self._runs),
        ]
        for run_id in dict.fromkeys(due):
            await self._read(reader, run_id)
        self.is_counted = len(unread) <= _READS_PER_POLL

    async def read_rest(self, reader: ClusterReader) -> None:
        """The runs that are listed already come first, since a search most often wants those."""
        listed = [run.run_id for run in self._newest_first()]
        for run_id in dict.fromkeys([*listed, *reversed(self._endings)]):
            if run_id not in self._runs:
                await self._read(reader, run_id)
            if self._needs_words and (run := self._runs.get(run_id)) and self._lacks_words(run):
                words = ""
                with suppress(NotFoundError):  # The run has just been cleaned.
                    words = await read_words(reader.store, run)
                self._words[run_id] = words
                self._words_expire.pop(run_id, None)
                if run.kind == "flow" and not run.is_final:
                    self._words_expire[run_id] = time.monotonic() + _REREAD_SECONDS

    def digest(self) -> dict[str, Any]:
        """What the overview shows."""
        runs = self._newest_first()
        active = [run for run in runs if not run.is_final]
        ended = [run for run in runs if run.ended_at]
        ended.sort(key=lambda run: run.ended_at or run.created_at, reverse=True)
        counts = Counter[str](run.status for run in active)
        # The worst come first, since the overview shows only a few.
        active.sort(key=lambda run: (run.condition.level != "problem", run.status == "queued"))
        return {
            "total": self._total(),
            "isCounted": self.is_counted,
            "active": active[:LISTED],
            "counts": counts,
            "failed": [run for run in ended if self._is_open_failure(run.run_id, run.status)][
                :LISTED
            ],
            "finished": [run for run in ended if run.status not in _FAILED][:LISTED],
        }

    def search(self, words: str, statuses: list[str], limit: int) -> dict[str, Any]:
        wanted, runs = words.casefold().split(), self._newest_first()
        self._needs_words |= bool(wanted)
        found = [
            run
            for run in runs
            if run.status in statuses or not statuses
            if self._has_words(run, wanted)
        ]
        is_filtered = bool(wanted or statuses)
        needs_more = (
            is_filtered or limit > LISTED
        ) and not self._endings.keys() <= self._runs.keys()
        lacking = [run for run in runs if self._lacks_words(run)] if wanted else []
        needs_more |= any(run.is_final or run.run_id not in self._words for run in lacking)
        if needs_more or lacking:
            self.search_wanted.set()
        return {
            "runs": found[:limit],
            "total": len(found) if is_filtered else self._total(),
            "isComplete": self.is_counted and not needs_more,
        }

    def _has_words(self, run: RunSummary, wanted: list[str]) -> bool:
        summary = f"{run.run_id} {run.name} {run.agent} {run.cwd} {run.owner or ''}".casefold()
        return all(word in summary or word in self._words.get(run.run_id, "") for word in wanted)

    def _lacks_words(self, run: RunSummary) -> bool:
        if (expiry := self._words_expire.get(run.run_id)) is not None:
            return run.is_final or expiry < time.monotonic()
        return run.kind in LISTED_RUN_KINDS and run.run_id not in self._words

    async def _read_newest(self, reader: ClusterReader) -> None:
        new: list[str] = []
        async with aclosing(index.newest_first(reader.store)) as runs:
            async for run_id in runs:
                if run_id in self._walked:
                    break
                if len(new) == LISTED:
                    self._counted_at = -math.inf  # A recount finds the others.
                    break
                new.append(run_id)
        for run_id in new:
            await self._read(reader, run_id)
        # Add all or none, since the next walk stops at the first run that is known.
        self._walked.update(new)
        self._stored.update(new)

    async def _read_endings(self, reader: ClusterReader) -> None:
        store = reader.store
        for stored in await stored_messages(store, ENDINGS, ">", self._last_ending):
            ending = self._endings[stored.key] = await store.decode(stored, RunEnding)
            self._last_ending = stored.sequence
            if ending.kind in LISTED_RUN_KINDS:
                self.completed[interval_start(stored.time)] += ending.status == "completed"
                self.failed[interval_start(stored.time)] += ending.status in _FAILED

    async def _read(self, reader: ClusterReader, run_id: str) -> None:
        if run := await read_summary(reader, run_id):
            self._runs.pop(run_id, None)
            self._runs[run_id] = run
        else:
            self.forget(run_id)

    def _latest_endings(self) -> Iterable[str]:
        listed = [
            each for each in reversed(self._endings.items()) if each[1].kind in LISTED_RUN_KINDS
        ]
        failed = (run for run, ending in listed if self._is_open_failure(run, ending.status))
        others = (run for run, ending in listed if ending.status not in _FAILED)
        return [*islice(failed, LISTED), *islice(others, LISTED)]

    def _is_open_failure(self, run_id: str, status: str) -> bool:
        return status in _FAILED and retry_id(run_id) not in self._stored

    def _total(self) -> int:
        kinds = {run_id: ending.kind for run_id, ending in self._endings.items()}
        kinds |= {run_id: run.kind for run_id, run in self._runs.items()}
        return sum(kind in LISTED_RUN_KINDS for kind in kinds.values())

    def _newest_first(self) -> list[RunSummary]:
        shown = (run for run in self._runs.values() if run.kind in LISTED_RUN_KINDS)
        return sorted(shown, key=lambda run: run.created_at, reverse=True)
