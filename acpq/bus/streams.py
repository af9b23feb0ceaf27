"""Seeing to it that the streams are there, and fit for this acpq and this broker."""

import logging
import math
import os
import time

import anyio

from acpq.bus.access import DeniedError
from acpq.bus.connection import Connection
from acpq.bus.jetstream import ApiError, JetStream, check_format
from acpq.bus.layout import DESCRIPTION_PREFIX, STREAMS, Stream
from acpq.errors import BrokerError, UsageError

_STREAM_EXISTS = 10058
_NO_PEERS = 10005
_NOT_A_CLUSTER = 10074
_COMMAND_WAIT_SECONDS = 5.0
_POLL_SECONDS = 0.5

log = logging.getLogger("acpq.bus")


async def prepare(js: JetStream) -> None:
    """Create the missing streams, or where that is a coordinator's right alone, wait for them."""
    is_daemon, may_create, told = js.connection.patience == math.inf, True, ""
    deadline = time.monotonic() + _COMMAND_WAIT_SECONDS
    problem = "the cluster has no streams yet; start `acpq coordinator`, which creates them"
    while missing := await _missing(js):
        try:
            if may_create:
                return await _create(js, missing)
        except DeniedError:
            may_create = False
        except ApiError as error:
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


def is_old(connection: Connection) -> bool:
    return connection.server_version.startswith(tuple(f"2.{minor}." for minor in range(10)))


async def _missing(js: JetStream) -> list[Stream]:
    listing = await js.call("STREAM.LIST", {"subject": "acpq.>"})
    configs = [stream["config"] for stream in listing.get("streams") or []]
    for config in configs:
        check_format(config.get("description", "").removeprefix(DESCRIPTION_PREFIX))
        _check_replicas(js.connection, config["num_replicas"])
    # The broker calls a stream missing when it is between two leaders.
    there = {config["name"] for config in configs} | set(listing.get("missing") or [])
    return [stream for stream in STREAMS if stream.name not in there]


async def _create(js: JetStream, streams: list[Stream]) -> None:
    replicas = os.environ.get("ACPQ_REPLICAS") or ("3" if js.connection.is_clustered else "1")
    if replicas not in ("1", "3", "5"):
        raise UsageError("ACPQ_REPLICAS is not valid; give 1, 3 or 5")
    _check_replicas(js.connection, int(replicas))
    for stream in streams:
        try:
            config = stream.config() | {"num_replicas": int(replicas)}
            await js.call(f"STREAM.CREATE.{stream.name}", config)
        except ApiError as error:
            if error.code == _NOT_A_CLUSTER:
                raise UsageError("one broker cannot hold replicas; unset ACPQ_REPLICAS") from error
            if error.code != _STREAM_EXISTS:
                raise


def _check_replicas(connection: Connection, replicas: int) -> None:
    if replicas > 1 and is_old(connection):
        raise BrokerError(
            f"with replicas, nats-server {connection.server_version} can let two workers claim "
            "one step; upgrade it to 2.10 or newer, or use a single broker"
        )
