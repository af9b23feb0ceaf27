"""The dashboard in Chromium: the overview of many runs, and one very long run."""

import anyio

from benchmarks.harness import Figure, bench_user, instant_agent, median_figure, seconds
from benchmarks.stock import stock
from tests.cli.dashboard.site import dashboard, open_browser
from tests.rig.user import script


def measure(quick=False):
    runs, events, rounds = (10, 1000, 1) if quick else (10_000, 100_000, 3)
    with bench_user() as user:
        long_run = anyio.run(store, user, runs, events)
        with open_browser() as browser:
            times = [look(user, browser, long_run, runs, events) for _ in range(rounds)]
    first, counted, opened, scrolled = zip(*times, strict=True)
    return [
        median_figure(f"The overview of {runs:,} runs, on a new server", first, "s", ("<=", 1)),
        median_figure("From then until its totals count them all", counted),
        median_figure(f"Opening a run of {events:,} events", opened, "s", ("<=", 2)),
        Figure("Scrolling back by 200 tool calls, at worst", max(scrolled), "s"),
    ]


async def store(user, runs, events):
    await stock(user, runs)
    options = user.options() | {"agent": instant_agent(user)}
    async with user.client() as client:
        # A tool call is two events.
        handle = await client.exec(script({"tool": "call {n}.", "repeat": events // 2}), **options)
        (await handle.wait()).check()
    return handle.run_id


def look(user, browser, run, runs, events):
    """A server of its own each time, so that nothing has been read before."""
    with dashboard(user) as site, browser.new_page() as page:
        last = events // 2 - 1

        def overview():
            page.goto(site.url)
            page.get_by_role("region", name="Finished").locator(".row").first.wait_for()

        def count():
            page.get_by_text(f"and {runs + 1:,} completed").wait_for(timeout=300_000)

        def open_run():
            page.goto(f"{site.origin}/#/runs/{run}")
            page.get_by_text(f"call {last}.").wait_for()

        def scroll():
            page.get_by_role("log").evaluate("pane => { pane.scrollTop = 0 }")
            page.get_by_text(f"call {last - 399}.").wait_for()

        return [seconds(action) for action in (overview, count, open_run, scroll)]
