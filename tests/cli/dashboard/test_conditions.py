"""Real faults, as the page, the commands and the metrics show them. The tests share one cluster."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import anyio
import pytest
from playwright.sync_api import expect

from acpq.bus.records.heartbeats import write_heartbeat
from acpq.client.client import reader_of
from acpq.wire.workers import WorkerHeartbeat
from tests.cli.dashboard.site import dashboard
from tests.coordinator.monitoring.scraping import free_port, get
from tests.rig.cluster import Cluster
from tests.rig.user import script
from tests.rig.waiting import PATIENCE_SECONDS, wait_until

expect.set_options(timeout=PATIENCE_SECONDS * 1000)

HANGS_LATER = script({"first": 1, "key": "hang", "then": ["Fine."], "else": [{"hang": True}]})
HOOK = "echo '<b>to</b> café'; echo 'no mail server' >&2; exit 7"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, nats_server):
    cluster = Cluster(tmp_path_factory.mktemp("faults"), nats_server)
    try:
        user, cluster.port = cluster.user, free_port()
        # Each name has a login of its own, and so a limit of its own.
        agents = {
            name: {"command": user.agent("--free", "--name", name)} for name in ("ada", "limited")
        }
        user.home.mkdir(exist_ok=True)
        (user.home / "config.json").write_text(json.dumps({"agents": agents}))
        cluster.coordinator("--metrics-port", cluster.port, wait=False)
        cluster.worker("--name", "steady", ACPQ_LEASE="30s")
        # This one starts first, because its run has to grow old.
        start_loop(user, "hangs", "ada", "--interval", "1s", HANGS_LATER)
        yield cluster
    finally:
        cluster.close()


@pytest.fixture(scope="module")
def site(cluster):
    with dashboard(cluster.user) as site:
        yield site


@pytest.fixture(scope="module")
def page(browser, site):
    with browser.new_page() as page:
        faults = []
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.goto(site.url)
        yield page
        assert not faults


def start_loop(user, name, agent, *arguments):
    user("loop", "--detach", "--name", name, "-a", agent, *arguments)


def submit(user, *arguments):
    return user("-a", "ada", "--no-wait", "--format", "json", *arguments).json["runId"]


def region(page, site, path, name):
    page.goto(f"{site.origin}/#/{path}")
    return page.get_by_role("region", name=name, exact=True)


def metric(cluster, code):
    found = re.search(rf'acpq_findings{{code="{code}".*}} (\S+)', get(cluster.port, "/metrics")[1])
    return found and float(found[1])


def test_a_loop_at_its_limit_says_since_when_and_its_next_try(cluster, site, page):
    user, refusal = cluster.user, script({"error": 429})
    start_loop(user, "nightly", "limited", "--interval", "1h", "--backoff", "1s", refusal)

    def refusals():
        return sum("429" in turn["prompt"] for turn in user.agent_events("turn_start"))

    def finding():
        found = user("loops", "show", "nightly", "--json").json["condition"]["findings"]
        return found[0] if found else None

    first = wait_until(finding)
    warning = region(page, site, "", "Warnings").locator(".finding", has_text="loop nightly")
    expect(warning).to_contain_text(re.compile(r"Out of quota.*Since .*\d.* Next try .*\(in \d"))
    expect(warning).to_have_count(1)
    expect(region(page, site, "loops", "nightly").locator(".badge.ask")).to_have_text(
        "Out of quota"
    )
    seen = refusals()
    wait_until(lambda: refusals() > seen)
    later = wait_until(lambda: (found := finding()) and found["until"] != first["until"] and found)
    assert (later["code"], later["since"]) == ("out_of_quota", first["since"])
    wait_until(lambda: metric(cluster, "out_of_quota") == 1)
    user("runs", "cancel", first["runId"])


def test_a_failing_hook_shows_with_its_output(cluster, site, page):
    start_loop(cluster.user, "report", "ada", "--interval", "1h", "--on-done", HOOK, "hello")
    problem = region(page, site, "", "Problems").locator(".finding", has_text="loop report")
    expect(problem).to_contain_text("--on-done exited with 7")
    expect(problem.locator("pre")).to_contain_text("<b>to</b> café")
    expect(problem.locator("pre")).to_contain_text("no mail server")
    expect(page.locator("main > section").first).to_have_attribute("aria-label", "Problems")
    expect(page).to_have_title(re.compile(r"^\(\d\) Overview"))
    expect(region(page, site, "loops", "report").locator(".badge.bad")).to_be_visible()
    assert "<b>to</b> café" in cluster.user("cluster", "status", code=1).stdout
    assert metric(cluster, "command_failing") == 1


def test_spending_equals_the_command_and_stands_against_the_ceilings(cluster, site, page):
    user = cluster.user
    start_loop(user, "paid", "ada", "--interval", "1h", script({"cost": 0.5}, "Done."))
    user("-a", "ada", "exec", script({"cost": 1.25}, "Done."), env={"ACPQ_OWNER": "eve"})
    expect(region(page, site, "spending", "Spending")).to_contain_text("$1.75")
    user("budget", "set", "--daily", 2, "--monthly", 50)
    totals = region(page, site, "spending", "Spending")
    expect(totals.locator(".ceiling.ask")).to_contain_text(
        re.compile(r"Daily.*\$1.75\+? of \$2.00")
    )
    expect(totals.locator(".ceiling.live")).to_contain_text(re.compile(r"Monthly.* of \$50.00"))
    for by, key, dollars in (("loop", "paid", 0.5), ("agent", "ada", 1.75), ("owner", "eve", 1.25)):
        since = date.today().replace(day=1)
        rows = user("cost", "--by", by, "--since", since, "--json").json["rows"]
        assert {row["key"]: row["usage"].get("cost") for row in rows}[key] == dollars
        shown = page.get_by_role("region", name=f"By {by}").locator("tbody tr")
        expect(shown).to_have_count(len(rows))
        for number, row in enumerate(rows):
            cost = row["usage"].get("cost")
            expect(shown.nth(number).locator("th")).to_have_text(row["key"] or "Outside loops")
            text = re.compile(rf"^\${cost:.2f}\+?$" if cost else r"^(Unknown|\$0.00)$")
            expect(shown.nth(number).locator("td").last).to_have_text(text)
    expect(region(page, site, "", "Warnings")).to_contain_text(
        "of the daily ceiling of $2 is spent"
    )
    expect(page.get_by_role("region", name="Finished")).to_contain_text("eve")


def test_a_run_that_hangs_is_far_longer_than_usual_and_has_a_link(cluster, site, page):
    problem = region(page, site, "", "Problems").locator(".finding", has_text="loop hangs")
    expect(problem).to_contain_text("running far longer than usual")
    listed = cluster.user("loops", "list")
    assert re.search(r"hangs +running long .* after this run", listed.stdout)
    problem.get_by_role("link", name="Open the run").click()
    expect(page.locator(".heading .badge")).to_have_text("Running")
    assert f"acpq runs show {page.url.rpartition('/')[2]}" in listed.stderr
    expect(region(page, site, "loops", "hangs")).to_contain_text("Next firingafter this run")
    expect(region(page, site, "loops", "report")).to_contain_text("Next firingin ")


def test_a_killed_worker_and_a_drained_one_are_told_apart(cluster, site, page):
    user, gate = cluster.user, cluster.directory / "gate"
    doomed = cluster.worker("--name", "doomed", "--pool", "left")
    leaving = cluster.worker("--name", "leaving", "--pool", "right", ACPQ_LEASE="30s")
    prompt = script({"wait_for": str(gate)}, "Done.")
    lost, _ = (submit(user, "--pool", pool, "exec", prompt) for pool in ("left", "right"))
    for name in ("doomed", "leaving"):
        expect(region(page, site, "workers", name)).to_contain_text("1 of 8 slots busy")
    doomed.kill()
    user("workers", "drain", "leaving")
    gate.touch()
    leaving.wait(PATIENCE_SECONDS)

    drained, killed = (page.get_by_role("region", name=name) for name in ("leaving", "doomed"))
    expect(drained.locator(".badge")).to_have_text("Drained")
    expect(drained).to_contain_text(re.compile(r"Left .*\d.*finished here; the run has ended as c"))
    expect(killed.locator(".badge")).to_have_text("Killed or cut off")
    expect(killed).to_contain_text(re.compile(r"1 step under way.*Since .*\d.*was lost"))
    expect(killed.locator(".fate a")).to_have_attribute("href", f"#/runs/{lost}")
    expect(region(page, site, "", "Problems")).to_contain_text("No worker serves the pool left")
    assert f"{lost}: " in user("runs", "list").stderr

    # The restarted worker takes the address of the killed one, whose record must stay.
    crashing = cluster.worker("--pool", "left", ACPQ_CRASH_AT="departed.kept", wait=False)
    assert crashing.wait(PATIENCE_SECONDS) == -signal.SIGKILL
    cluster.worker("--name", "again", "--pool", "left", ACPQ_LEASE="30s", wait=False)
    expect(region(page, site, "workers", "doomed")).to_contain_text("lost; the run has ended as c")
    listed = user("workers", "--all").stdout
    assert len(re.findall(r"killed or cut off .* doomed", listed)) == 1
    assert re.search(r"drained .* leaving", listed)


def test_a_frozen_broker_fades_the_page(cluster, site, page):
    page.goto(f"{site.origin}/#/")
    expect(page.locator(".link")).to_have_text("Live")
    cluster.broker.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator(".banner")).to_contain_text("may be out of date")
        expect(page.locator("main.stale")).to_be_visible()
        expect(page).to_have_title("(?) Overview · acpq")
    finally:
        cluster.broker.process.send_signal(signal.SIGCONT)
    expect(page.locator(".link")).to_have_text("Live")


def test_without_a_coordinator_a_banner_says_that_nothing_will_start(cluster, site, page):
    page.goto(f"{site.origin}/#/loops")
    expect(page.locator(".link")).to_have_text("Live")
    cluster.roles[0].kill()
    expect(page.get_by_role("alert")).to_contain_text("No coordinator: nothing will start")
    expect(page.locator(".link")).to_have_text("Stalled")
    assert "nothing will start" in cluster.user("status", "-a", "ada").stderr
    cluster.coordinator(wait=False)
    expect(page.locator(".link")).to_have_text("Live")


def test_a_thousand_workers_are_counted_paged_and_searched(cluster, site, page):
    async def announce():
        async with cluster.user.client() as client:
            for n in range(1000):
                heartbeat = WorkerHeartbeat(f"far-{n}-x", f"node{n}.", "1", 1, (), 1000, 7, 600, 0)
                await write_heartbeat(reader_of(client).store, heartbeat)

    with ThreadPoolExecutor() as thread:  # The browser's event loop has this thread.
        thread.submit(anyio.run, announce).result()
    page.goto(f"{site.origin}/#/workers")
    expect(page.locator(".heading")).to_contain_text(re.compile(r"1,00\d serving"))
    expect(page.get_by_role("region")).to_have_count(40)
    page.get_by_label("Search workers").fill("node999.")
    expect(page.get_by_role("region")).to_have_text([re.compile("7 of 1,000 slots busy")])
