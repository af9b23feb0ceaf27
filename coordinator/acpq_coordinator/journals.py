"""The thin loop around the rules: decide, append by compare-and-set, carry out.

An entry is appended only after the effects of the one before have been carried out. So whoever
finds a journal, after whatever crash, owes at most the effects of its last entry.
"""

import math
import time
from collections import OrderedDict
from typing import Any

import anyio
from msgspec.structs import replace

from acpq.bus.records.items import read_items
from acpq.bus.store import Store
from acpq.util import crashpoints
from acpq.wire.effects import JournalEntry
from acpq.wire.messages import Envelope
from acpq_coordinator.decision import JournalDecision, JournalRules
from acpq_coordinator.effects import carry_out, carry_out_entry
from acpq_coordinator.lanes import LaneRules
from acpq_coordinator.loops.decide import LoopRules
from acpq_coordinator.loops.draft import UnreadItemsError
from acpq_coordinator.monitoring.run_observer import EntryObserver
from acpq_coordinator.runs.decide import RunRules

RULES: dict[str, JournalRules[Any]] = {
    "run": RunRules(),
    "lane": LaneRules(),
    "loop": LoopRules(),
}

_CACHED_JOURNALS = 2000
_REMEMBERED_MESSAGES = 16


class Journal:
    """A cached journal. The cache starts empty, and catches up when a write conflicts."""

    def __init__(
        self,
        store: Store,
        key: str,
        observer: EntryObserver | None = None,
        max_age: float = math.inf,
    ) -> None:
        kind, _, self._name = key.partition(".")
        self.lock = anyio.Lock(fast_acquire=True)
        self._store = store
        self._key = key
        self._observer = observer
        self._rules = RULES[kind]
        self._max_age = math.inf if self._rules.stream.keeps_last else max_age
        self._forget()

    def _forget(self) -> None:
        self._state = self._rules.empty(self._name)
        self._sequence = 0
        self._number = 0
        self._updated_at = 0.0
        self._has_ended = False
        self._recent: tuple[str, ...] = ()
        self._seen: set[str] = set()
        self._unfinished_entry: JournalEntry[Any, Any] | None = None

    @property
    def _is_too_old(self) -> bool:
        """The run's key may have started another run by now, whose messages have the same ids."""
        return 0 < self._updated_at < time.time() - self._max_age

    def has_handled(self, message: str) -> bool:
        return message in self._seen and not self._unfinished_entry and not self._is_too_old

    async def handle(self, envelope: Envelope) -> None:
        if self._is_too_old:
            self._forget()
        while True:
            if self._unfinished_entry:
                await carry_out_entry(self._store, self._key, self._unfinished_entry)
                self._unfinished_entry = None
            if envelope.id in self._seen:
                return
            now = time.time()
            decision = await self._decide(envelope, now)
            if decision.head is not None:
                await self._append(envelope.id, decision, now)
            elif not await self._catch_up():
                # Nothing was written, so a read has confirmed that the cached state is current.
                await carry_out(self._store, self._key, envelope.id, decision.effects)
                return

    async def _decide(self, envelope: Envelope, now: float) -> JournalDecision:
        """Read the items that a loop's rules ask for.

        Only this journal's effects write those records, and the last entry's effects are carried
        out. If a record is newer than the cached state, the decision's append fails.
        """
        if envelope.items:
            envelope = replace(envelope, items={})
        while True:
            try:
                return self._rules.decide(self._state, envelope, now)
            except UnreadItemsError as unread:
                found = await read_items(self._store, self._name, unread.ids)
                envelope = replace(envelope, items=envelope.items | found)

    async def _append(self, message: str, decision: JournalDecision, now: float) -> None:
        stream = self._rules.stream
        head, records, effects, events, closes = decision
        earlier = self._recent if stream.keeps_last else ()
        entry = JournalEntry(
            self._number + 1, message, now, head, records, effects, events, closes, earlier
        )
        sequence = await self._store.write(stream, self._key, entry, self._name, self._sequence)
        if sequence is None:
            await self._catch_up()
        else:
            crashpoints.passed("coordinator.journalled")
            self._take(entry, sequence, self._rules.apply(self._state, entry))
            if self._observer:
                self._observer(self._name, entry)

    async def _catch_up(self) -> bool:
        """Read what others have appended. False if there was nothing."""
        rules = self._rules
        last = await self._store.read(rules.stream, self._key, rules.entry_type)
        if (last.sequence if last else 0) == self._sequence:
            return False
        if last is None:  # The journal was deleted.
            self._forget()
        elif (state := rules.restore(self._name, last.value)) is not None:
            self._take(last.value, last.sequence, state)
        else:
            if self._has_ended:  # The journal was deleted, and its key has been used again.
                self._forget()
            unread: list[Any] = [last]
            if last.value.number != self._number + 1:
                kind: Any = rules.entry_type
                unread = await self._store.read_all(rules.stream, self._key, kind, self._sequence)
            for entry, sequence, _ in unread:
                self._take(entry, sequence, rules.apply(self._state, entry))
        return True

    def _take(self, entry: JournalEntry[Any, Any], sequence: int, state: object) -> None:
        self._state, self._sequence, self._number = state, sequence, entry.number
        self._unfinished_entry, self._updated_at = entry, time.time()
        self._has_ended = self._rules.restore(self._name, entry) is not None
        if self._rules.stream.keeps_last:
            self._recent = (*entry.earlier, entry.message)[-_REMEMBERED_MESSAGES:]
            self._seen = set(self._recent)
        else:
            self._seen.add(entry.message)


class Journals:
    """The journals that this coordinator has used most recently.

    The observer is told of each entry that is appended here. A run's journal is read anew if
    nothing has been learned of it for `max_age` seconds.
    """

    def __init__(self, store: Store, observer: EntryObserver, max_age: float) -> None:
        self._max_age = max_age
        self._store = store
        self._observer = observer
        self._cache: OrderedDict[str, Journal] = OrderedDict()

    def has_handled(self, journal: str, message: str) -> bool:
        """Whether the cache shows the message as journalled, with all its effects carried out."""
        return journal in self._cache and self._cache[journal].has_handled(message)

    async def handle(self, envelope: Envelope) -> None:
        """Return once the message is journalled and all its effects are carried out."""
        if (journal := self._cache.get(envelope.to)) is None:
            journal = Journal(self._store, envelope.to, self._observer, self._max_age)
            self._cache[envelope.to] = journal
            if len(self._cache) > _CACHED_JOURNALS:
                # A journal in use may be evicted: compare-and-set keeps two copies consistent.
                self._cache.popitem(last=False)
        self._cache.move_to_end(envelope.to)
        async with journal.lock:
            await journal.handle(envelope)
