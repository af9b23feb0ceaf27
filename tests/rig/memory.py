"""A bound on what Python allocates in this process."""

import tracemalloc
from contextlib import contextmanager


@contextmanager
def allocating_less_than(most_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()
