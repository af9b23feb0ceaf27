"""The logins that cannot be used now. A worker writes its own, and a client answers approvals."""

from msgspec.structs import replace

from acpq.bus.layout import STATE
from acpq.bus.store import Store, StoredValue
from acpq.bus.sweeping import stored_messages
from acpq.util import crashpoints
from acpq.wire.logins import LoginLimit
from acpq.wire.queues import worker_address

_ALL = "login.>"


def login_key(worker: str, login: str) -> str:
    return f"login.{worker_address(worker)}.{login}"


async def read_limit(store: Store, key: str) -> StoredValue[LoginLimit] | None:
    return await store.read(STATE, key, LoginLimit)


async def read_limits(store: Store, login: str) -> dict[str, LoginLimit]:
    """By key, the limits of this login on all workers."""
    stored = await stored_messages(store, STATE, f"login.*.{login}")
    return {each.key: await store.decode(each, LoginLimit) for each in stored}


async def write_limit(store: Store, key: str, limit: LoginLimit, expected: int) -> int | None:
    """Any write, even of the same value, sends out the steps that wait for this login."""
    sequence = await store.write(STATE, key, limit, limit.run, expected)
    crashpoints.passed("login.limited")
    return sequence


async def read_needing_people(store: Store) -> dict[str, StoredValue[LoginLimit]]:
    """By key."""
    found, after = {}, 0
    while stored := await store.js.first(STATE, _ALL, after):
        after = stored.sequence
        if (limit := await store.decode(stored, LoginLimit)).approval:
            found[stored.key] = StoredValue(limit, stored.sequence, stored.time)
    return found


async def answer(store: Store, approval: str) -> bool:
    """Let one step try the login again. False if nothing waits under this approval."""
    while True:
        limits = await read_needing_people(store)
        key = next((key for key in limits if limits[key].value.approval == approval), None)
        if key is None:
            return False
        limit, sequence, _ = limits[key]
        answered = replace(limit, approval=None, until=0.0, backoff=0.0)
        if await store.write(STATE, key, answered, limit.run, sequence):
            return True
