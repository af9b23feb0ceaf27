"""Which versions of nats-server acpq works with."""

from functools import cache

# Older servers cannot sync each write, and with replicas they let two workers claim one step.
OLDEST_BROKER = "2.10"


def release_numbers(version: str) -> tuple[int, ...]:
    """The leading numbers of a version, for comparing: (2, 11, 0) for `2.11.0-RC.1`."""
    suffix = version.lstrip("0123456789.")
    return tuple(int(number) for number in version.removesuffix(suffix).split(".") if number)


@cache
def is_older(version: str, other: str) -> bool:
    return release_numbers(version) < release_numbers(other)
