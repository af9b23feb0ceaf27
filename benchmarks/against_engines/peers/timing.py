"""The step that every engine runs, and how an engine is timed.

A peer runs in an empty directory. It is given `[[FLOWS, STEPS], ...]`, and prints their rates.
"""

import json
import sys
import time

_executions = []


def add_one(n):
    _executions.append(n)
    return n + 1


def shapes():
    """A warm-up, and then what was asked for."""
    return [(3, 3), *json.loads(sys.argv[1])]


class Stopwatch:
    def __init__(self):
        self._rates = []

    def start(self):
        _executions.clear()
        self._started = time.perf_counter()

    def stop(self, results, flows, steps):
        self._rates.append(flows * steps / (time.perf_counter() - self._started))
        assert results == [steps] * flows, results
        assert sorted(_executions) == sorted([*range(steps)] * flows)

    def report(self):
        print(json.dumps(self._rates[1:]))
