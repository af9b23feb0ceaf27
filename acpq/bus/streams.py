"""Creating the streams, and checking that they suit this acpq and this broker."""

import logging
import math
import os
import time
from contextlib import suppress
from typing import Any

import anyio

from acpq.bus.connection import Connection
from acpq.bus.jetstream import JetStream, check_format
from acpq.bus.layout import DESCRIPTION_PREFIX, STREAMS, Stream
from acpq.errors import BrokerError, DeniedError, JetStreamError, StoreFullError, UsageError
from acpq.util.broker_versions import OLDEST_BROKER, is_older

# Each reader and each place's queue is a consumer. From this version on, a stream that sets no
# positive limit is allowed only 1,000 of them.
_FIRST_WITH_CONSUMER_LIMIT = "2.15"
MOST_CONSUMERS = 1_000_000_000

_TOO_MANY_CONSUMERS = 10026
_STREAM_EXISTS = 10058
_NO_PEERS = 10005
_NOT_A_CLUSTER = 10074
_COMMAND_WAIT_SECONDS = 5.0
_POLL_SECONDS = 0.5

log = logging.getLogger("acpq.bus")


async def prepare(js: JetStream) -> None:
    """Create the missing streams. A role that may not create them waits for a coordinator to."""
    _check_version(js.connection)
    is_daemon, may_create, told = js.connection.retry_for == math.inf, True, ""
    deadline = time.monotonic() + _COMMAND_WAIT_SECONDS
    problem = "the cluster has no streams yet; start `acpq coordinator`, which creates them"
    while missing := await _missing(js):
        try:
            if may_create:
                return await _create(js, missing)
        except DeniedError:
            may_create = False
        except JetStreamError as error:
            if error.code != _NO_PEERS:
                raise
            problem = (
                f"too few brokers have joined for the replicas ({error.description}); "
                "start or restart them all, or set ACPQ_REPLICAS"
            )
        if not is_daemon and time.monotonic() > deadline:
            raise BrokerError(problem)
        if is_daemon and problem != told:
            log.warning("waiting: %s", told := problem)
        await anyio.sleep(_POLL_SECONDS)
    return None


async def lift_consumer_limits(js: JetStream) -> None:
    """For streams made without a limit of their own. Older brokers cannot change the limit."""
    await _lift_consumer_limits(js, await _listing(js))


async def _lift_consumer_limits(js: JetStream, listing: dict[str, Any]) -> None:
    is_limited = not is_older(js.connection.server_version, _FIRST_WITH_CONSUMER_LIMIT)
    if not is_limited or js.connection.address.role in ("client", "worker"):
        return
    ours = {stream.name for stream in STREAMS}
    for config in _configs(listing):
        if config["name"] in ours and config["max_consumers"] <= 0:
            # The account may have a limit of its own, or the stream's leader may be older.
            with suppress(JetStreamError, DeniedError, StoreFullError):
                lifted = config | {"max_consumers": MOST_CONSUMERS}
                await js.call(f"STREAM.UPDATE.{config['name']}", lifted)


async def _listing(js: JetStream) -> dict[str, Any]:
    listing = await js.call("STREAM.LIST", {"subject": "acpq.>"})
    for config in _configs(listing):
        check_format(config.get("description", "").removeprefix(DESCRIPTION_PREFIX))
    return listing


def _configs(listing: dict[str, Any]) -> list[dict[str, Any]]:
    return [stream["config"] for stream in listing.get("streams") or []]


async def _missing(js: JetStream) -> list[Stream]:
    listing = await _listing(js)
    await _lift_consumer_limits(js, listing)
    # The broker calls a stream missing when it is between two leaders.
    there = {config["name"] for config in _configs(listing)} | set(listing.get("missing") or [])
    return [stream for stream in STREAMS if stream.name not in there]


async def _create(js: JetStream, streams: list[Stream]) -> None:
    replicas = os.environ.get("ACPQ_REPLICAS") or ("3" if js.connection.is_clustered else "1")
    if replicas not in ("1", "3", "5"):
        raise UsageError("ACPQ_REPLICAS is not valid; give 1, 3 or 5")
    for stream in streams:
        try:
            await _create_stream(js, stream.config() | {"num_replicas": int(replicas)})
        except JetStreamError as error:
            if error.code == _NOT_A_CLUSTER:
                raise UsageError("one broker cannot hold replicas; unset ACPQ_REPLICAS") from error
            if error.code != _STREAM_EXISTS:
                raise


async def _create_stream(js: JetStream, config: dict[str, Any]) -> None:
    operation = f"STREAM.CREATE.{config['name']}"
    try:
        await js.call(operation, config | {"max_consumers": MOST_CONSUMERS})
    except JetStreamError as error:
        if error.code != _TOO_MANY_CONSUMERS:
            raise
        await js.call(operation, config)  # The account's own limit then holds.


def _check_version(connection: Connection) -> None:
    if is_older(connection.server_version, OLDEST_BROKER):
        raise BrokerError(
            f"the broker at {connection.address} is nats-server {connection.server_version}, which "
            f"can lose accepted work; upgrade it to {OLDEST_BROKER} or newer on the same store "
            "(for the local cluster, run `acpq down`)"
        )
