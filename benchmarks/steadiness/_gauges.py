"""Readings of what a local cluster holds, and the rule for whether they level off."""

import os
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from statistics import median

import psutil

from acpq.bus.access import BrokerAddress
from acpq.bus.layout import STREAMS
from acpq.bus.store import open_store
from acpq.cluster import local
from acpq.config.home import Home

MB = 1e6


@asynccontextmanager
async def store_of(user):
    with local.attach(Home(user.home)) as endpoint:
        async with open_store(BrokerAddress((endpoint.url,), endpoint.token), "gauges") as store:
            yield store


async def stream_states(store):
    return {stream.word: await store.js.state(stream) for stream in STREAMS}


def megabytes(*processes):
    return total(processes, lambda process: process.memory_info().rss) / MB


def descriptors(*processes):
    return total(processes, psutil.Process.num_fds)


def cpu_seconds(*processes):
    """With that of the children that they have waited for."""
    return total(processes, lambda process: sum(process.cpu_times()[:4]))


def total(processes, read):
    amount = 0
    for process in processes:
        with suppress(psutil.Error):  # It has just ended.
            amount += read(process)
    return amount


def file_sizes(directory, *but):
    """The size of each file and directory under this one. A directory counts as empty."""
    sizes = {}
    for parent, directories, files in os.walk(directory):
        directories[:] = [name for name in directories if Path(parent, name) not in but]
        sizes |= {os.path.join(parent, name): 0 for name in directories}
        for name in files:
            with suppress(FileNotFoundError):
                sizes[path] = os.lstat(path := os.path.join(parent, name)).st_size
    return sizes


def thirds(readings):
    """The median of each third. The first is the warm-up; a leak parts the other two."""
    size = len(readings) // 3
    return [median(part) for part in (readings[:size], readings[size:-size], readings[-size:])]
