"""How long a scrape takes, and what metrics cost a flow of compute steps."""

import threading
import time
from contextlib import contextmanager
from functools import partial
from statistics import median

import anyio

from benchmarks import flows
from benchmarks.harness import Figure, bench_user, instant_agent, median_figure, seconds, take_turns
from tests.metrics.scraping import free_port, get, is_ready, shows
from tests.rig.waiting import wait_until

# Longer than a coordinator reuses its figures, so that every scrape reads the broker.
PAUSE_SECONDS = 0.6
SCRAPE_INTERVAL_SECONDS = 5


def measure(quick=False):
    port = free_port()
    with bench_user("--metrics-port", port) as watched, bench_user() as plain:
        wait_until(lambda: is_ready(port))
        cost = cost_figures(watched, plain, port, 20 if quick else 2000, 1 if quick else 9)
        return [*scrape_figures(watched, port, 5 if quick else 10_000, 2 if quick else 15), *cost]


def scrape_figures(user, port, runs, rounds):
    def scrapes(what):
        times = []
        for _ in range(rounds):
            time.sleep(PAUSE_SECONDS)
            times.append(1000 * seconds(lambda: get(port, "/metrics")))
        return median_figure(f"A scrape, {what}", times, "ms", ("<", 100))

    figures = [scrapes("a few stored runs")]
    anyio.run(submit, user, runs, {**user.options(), "agent": instant_agent(user)}, True)
    figures.append(scrapes(f"{runs:,} stored runs"))
    anyio.run(submit, user, runs // 5, {"agent": "demo", "pool": "nobody"}, False)
    wait_until(lambda: shows(port, {"acpq_queue_depth pool-nobody": runs // 5}))
    return [*figures, scrapes(f"also {runs // 5:,} waiting jobs")]


async def submit(user, count, options, waits):
    async def take_from(numbers):
        for _ in numbers:
            handle = await client.exec("hello", **options)
            if waits:
                await handle.result()

    async with user.client() as client, anyio.create_task_group() as tasks:
        numbers = iter(range(count))
        for _ in range(8):
            tasks.start_soon(take_from, numbers)


def cost_figures(watched, plain, port, steps, rounds):
    rates = {
        user: partial(flows.step_rate, flows.submit(user, flows.COMPUTE_FLOW), steps)
        for user in (watched, plain)
    }
    with being_scraped(port):
        with_them, without = take_turns(rounds, rates).values()
    cost = 100 * (1 - median(with_them) / median(without))
    return [
        median_figure("Compute steps with no metrics port", without, "/s"),
        median_figure(f"Compute steps, scraped every {SCRAPE_INTERVAL_SECONDS} s", with_them, "/s"),
        Figure("Step rate lost to metrics", cost, "%", ("<", 3)),
    ]


@contextmanager
def being_scraped(port):
    def scrape_until_done():
        while not done.wait(SCRAPE_INTERVAL_SECONDS):
            get(port, "/metrics")

    done = threading.Event()
    scraper = threading.Thread(target=scrape_until_done)
    scraper.start()
    try:
        yield
    finally:
        done.set()
        scraper.join()
