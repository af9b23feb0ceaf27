"""How long a scrape takes, and what metrics cost a flow of compute steps."""

import threading
import time
from contextlib import contextmanager
from functools import partial
from statistics import harmonic_mean, mean, stdev

import anyio

from benchmarks import flows
from benchmarks.harness import Figure, bench_user, median_figure, seconds, take_turns
from benchmarks.stock import stock
from tests.coordinator.monitoring.scraping import free_port, get, is_ready, shows
from tests.rig.waiting import wait_until

# Longer than a coordinator reuses its figures, so that every scrape reads the broker.
PAUSE_SECONDS = 0.6
SCRAPE_INTERVAL_SECONDS = 5


def measure(quick=False):
    port = free_port()
    cost = cost_figures(port, *((20, 2, 1) if quick else (500, 10, 7)))
    with bench_user("--metrics-port", port) as user:
        wait_until(lambda: is_ready(port))
        return [*scrape_figures(user, port, 5 if quick else 10_000, 2 if quick else 7), *cost]


def scrape_figures(user, port, runs, rounds):
    def scrapes(what):
        times = []
        for _ in range(rounds):
            time.sleep(PAUSE_SECONDS)
            times.append(1000 * seconds(lambda: get(port, "/metrics")))
        return median_figure(f"A scrape, {what}", times, "ms", ("<", 100))

    anyio.run(stock, user, runs)
    stored = scrapes(f"{runs:,} stored runs")
    anyio.run(submit_to_nobody, user, runs // 5)
    wait_until(lambda: shows(port, {"acpq_queue_depth pool-nobody": runs // 5}))
    return [stored, scrapes(f"also {runs // 5:,} waiting jobs")]


async def submit_to_nobody(user, count):
    async def take_from(numbers):
        for _ in numbers:
            await client.exec("hello", agent="demo", pool="nobody")

    async with user.client() as client, anyio.create_task_group() as tasks:
        numbers = iter(range(count))
        for _ in range(8):
            tasks.start_soon(take_from, numbers)


def cost_figures(port, steps, pairs, rounds):
    """Two clusters can differ by as much as the target, so it takes many pairs of them."""
    with_them, without = zip(
        *(rates_of_pair(port, steps, rounds) for _ in range(pairs)), strict=True
    )
    costs = [100 * (1 - paid / free) for paid, free in zip(with_them, without, strict=True)]
    error = f"standard error {stdev(costs) / pairs**0.5:.1f}"
    return [
        median_figure("Compute steps with no metrics port", without, "/s"),
        median_figure(f"Compute steps, scraped every {SCRAPE_INTERVAL_SECONDS} s", with_them, "/s"),
        Figure("Step rate lost to metrics", mean(costs), "%", ("<", 3), error),
    ]


def rates_of_pair(port, steps, rounds):
    with bench_user("--metrics-port", port) as watched, bench_user() as plain:
        wait_until(lambda: is_ready(port))
        rates = {
            user: partial(flows.step_rate, flows.submit(user, flows.COMPUTE_FLOW), steps)
            for user in (watched, plain)
        }
        with being_scraped(port):
            # A median would leave out the few rounds that a scrape falls into.
            return [harmonic_mean(each) for each in take_turns(rounds, rates).values()]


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
