"""The latest figures of each benchmark, one file for each under `.benchmarks/`."""

import os
import platform
from datetime import date
from pathlib import Path

import msgspec
import psutil

from benchmarks.harness import BROKER, Figure

DIRECTORY = Path(__file__).parents[2] / ".benchmarks"


class Result(msgspec.Struct):
    machine: str
    day: date
    figures: list[Figure]


def keep(name, figures):
    DIRECTORY.mkdir(exist_ok=True)
    result = Result(machine(), date.today(), figures)
    (DIRECTORY / f"{name}.json").write_bytes(msgspec.json.format(msgspec.json.encode(result)))


def latest(name):
    path = DIRECTORY / f"{name}.json"
    return msgspec.json.decode(path.read_bytes(), type=Result) if path.exists() else None


def machine():
    return (
        f"{os.cpu_count()} cores ({_processor()}), {psutil.virtual_memory().total / 2**30:.0f} GiB,"
        f" {platform.system()}, Python {platform.python_version()}, nats-server {BROKER}"
    )


def _processor():
    about = Path("/proc/cpuinfo")
    lines = about.read_text().splitlines() if about.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return models[0] if models else platform.machine()
