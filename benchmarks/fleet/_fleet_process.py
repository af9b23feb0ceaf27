"""A process of simulated workers. It prints a line when they are up, and each turn's start."""

import sys
from pathlib import Path

import anyio

from acpq.config.timing import Timing
from tests.rig.simulated_workers import simulated_fleet


async def serve(directory, count, slots):
    url = sys.stdin.readline().strip()  # It holds the broker's token.
    async with simulated_fleet(url, Path(directory), Timing()) as fleet:
        await fleet.add(int(count), int(slots))
        print("up", flush=True)
        printed = 0
        while True:
            await anyio.sleep(0.5)
            for start in fleet.turn_starts[printed:]:
                print(start, flush=True)
            printed = len(fleet.turn_starts)


if __name__ == "__main__":
    anyio.run(serve, *sys.argv[1:])
