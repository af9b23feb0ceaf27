"""Keeping what loops store bounded. All of it can be repeated, by any coordinator."""

from acpq.bus.layout import EVENTS, NOTIFICATIONS, SNAPSHOTS, STATE
from acpq.bus.records import cleaning, items, loops
from acpq.bus.store import Store
from acpq.bus.sweeping import skipping_on_error, stored_messages, used_by_runs
from acpq.wire.events import EventBatch
from acpq.wire.loop_events import CheckFailedEvent, TickEndedEvent, TickStartedEvent
from acpq.wire.loops import Loop, LoopTimer, loop_journal
from acpq.wire.messages import Envelope

KEPT_TICKS = 10_000


async def is_stale_timer(store: Store, envelope: Envelope) -> bool:
    if not isinstance(envelope.body, LoopTimer):
        return False
    loop = await loops.read_loop(store, envelope.to.partition(".")[2])
    return loop is None or loop.timer != envelope.due


async def clean_loops(store: Store, horizon: float) -> None:
    """Delete the loops that ended before `horizon`, and trim the others' logs."""
    found: dict[str, Loop] = {}
    for stored in await stored_messages(store, SNAPSHOTS, loop_journal("*")):
        key = stored.key.partition(".")[2]
        with skipping_on_error(f"the loop {key}"):
            found[key] = (await store.decode(stored, loops.LoopSnapshot)).head
    over = {key for key, loop in found.items() if loop.ended and loop.ended < horizon}
    if over:
        # A run, or a retry of it, reads its input and its code from its loop's blobs.
        over -= await used_by_runs(store, over, lambda head: head.loop)
    for key, loop in found.items():
        with skipping_on_error(f"the loop {key}"):
            if key in over:
                await _erase(store, key, loop)
            elif loop.counts.ticks > KEPT_TICKS:
                await trim_log(store, key, loop.counts.ticks - KEPT_TICKS)


async def trim_log(store: Store, loop: str, last_tick: int) -> None:
    """Delete the start of the log, up to and including the events of `last_tick`."""
    old: list[int] = []
    after = 0
    while stored := await store.js.first(EVENTS, loop, after):
        ticks = []
        for event in (await store.decode(stored, EventBatch)).events:
            if isinstance(body := event.body, TickEndedEvent):
                ticks.append(body.tick + body.count - 1)
            elif isinstance(body, TickStartedEvent | CheckFailedEvent):
                ticks.append(body.tick)
        if ticks and max(ticks) > last_tick:
            return
        old.append(after := stored.sequence)
        while ticks and old:
            await store.js.delete(EVENTS, old.pop(0))


async def _erase(store: Store, key: str, loop: Loop) -> None:
    if await loops.read_loop(store, key) != loop:
        return  # The loop has been started afresh.
    # The name goes first, so that giving it again makes a new loop and does not revive this one.
    holder, sequence = await loops.read_name(store, loop.plan.name)
    if holder == key:
        await store.js.delete(STATE, sequence)
    if await loops.read_loop(store, key) == loop:
        await items.erase_items(store, key)
        await cleaning.erase_contents(store, key)
        await store.remove(STATE, f"follower.{key}")
        await store.remove(NOTIFICATIONS, f"{key}.*")
        await store.remove(SNAPSHOTS, loop_journal(key))
