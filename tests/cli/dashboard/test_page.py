"""The page, in Chromium."""

import json
import os
import signal
import subprocess

from playwright.sync_api import expect

from acpq.cluster import local
from acpq.config.home import Home
from tests.rig.user import script
from tests.rig.waiting import PATIENCE_SECONDS, wait_until

expect.set_options(timeout=PATIENCE_SECONDS * 1000)

FAN_OUT = """
import json
from acpq import Flow

flow = Flow("review-modules")

@flow.compute
def plan(ctx):
    return ["billing", "search", "login"]

@flow.acp
def review(ctx):
    steps = [f"Reading {ctx.item}. ", {"wait_for": "go"}, {"cost": 0.25}, "It is sound."]
    return f"SCRIPT<<{json.dumps(steps)}>>"

@flow.checkpoint(choices=["ship", "hold"])
def release(ctx):
    return "Ship **these** <b>three</b>?\\n\\ndiff --git a/x b/x\\n- old\\n+ new"

flow.fan_out(plan, over="$", to=review, join=release)
"""
ONE_FAILS = """
from acpq import Flow

flow = Flow("one-fails")

@flow.compute
def numbers(ctx):
    return [0, 1, 2, 3]

@flow.compute
def divide(ctx):
    return 1 / ctx.item

@flow.compute
def done(ctx):
    pass

flow.fan_out(numbers, over="$", to=divide, join=done, on_error="collect")
"""
HOSTILE = '<img src=x onerror="alert(1)"><a href="javascript:alert(1)">a</a> [b](javascript:x)'


def visit(page, site, path):
    page.goto(f"{site.origin}/#/{path}")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def expect_status(page, word):
    expect(page.locator(".heading .badge")).to_have_text(word)


def test_a_fan_out_is_watched_live_and_its_checkpoint_answered(page, site):
    user = site.user
    user("submit", user.write("flow.py", FAN_OUT), "--agent", user.agent(), "--no-wait")
    visit(page, site, "")
    page.get_by_role("region", name="Under way").get_by_text("review-modules").click()
    expect(page.get_by_role("option").get_by_label("Running")).to_have_count(3)
    expect(page.get_by_label("review: Running 0/3")).to_be_visible()
    page.get_by_role("option").filter(has_text="search").click()
    expect(page.locator(".is-message .markdown")).to_have_text("Reading search.")
    user.write("go", "")
    expect(page.locator(".is-message .markdown")).to_have_text("Reading search. It is sound.")
    expect(page.get_by_label("review: Done 3/3")).to_be_visible()
    page.get_by_role("listbox").press("ArrowDown")
    expect(page.locator(".is-message .markdown")).to_contain_text("Reading login.")
    for _ in ("on the run's page", "on the overview"):
        expect(page.locator(".approval .markdown")).to_have_text("Ship these <b>three</b>?")
        expect(page.locator(".approval strong")).to_have_text("these")
        expect(page.locator(".approval pre")).to_have_text("diff --git a/x b/x - old + new")
        page.keyboard.press("1")
        expect(page.locator(".tile", has_text="Cost")).to_be_visible()
    page.go_back()
    press(page, "ship")
    expect_status(page, "Completed")
    page.keyboard.press("1")
    expect(page.locator(".tile", has_text="Cost")).to_contain_text("$0.75")


def test_a_fork_counts_its_failures_and_not_its_successes(page, site):
    user = site.user
    user("submit", user.write("mixed.py", ONE_FAILS), "--agent", user.agent(), "--no-wait")
    visit(page, site, "runs")
    expect(page.get_by_role("link").filter(has_text="one-fails")).to_contain_text("1 branch failed")
    page.get_by_text("one-fails").click()
    expect(page.locator(".heading .badge")).to_have_text(["Completed", "1 branch failed"])
    expect(page.get_by_label("divide: Failed 1/4")).to_be_visible()


def test_a_run_that_no_worker_can_take_says_why(page, site):
    arguments = ("--pool", "far", "--no-wait", "--format", "json", "exec", "hello")
    run = site.user("demo", *arguments).json["runId"]
    visit(page, site, f"runs/{run}")
    expect(page.locator(".notice")).to_contain_text("Waiting: no worker serves the pool far")
    expect(page.locator(".facts")).not_to_contain_text("Directory")
    site(f"/api/runs/{run}/cancel", {})
    expect_status(page, "Cancelled")
    expect(page.get_by_text("no worker serves")).to_have_count(0)


def test_a_prompt_is_started_and_allowed_from_the_overview(page, site):
    asks = {"permission": "Edit the notes", "then": [{"write": "notes", "content": "x"}, "Done."]}
    press(page, "New run")
    page.get_by_label("Prompt or objective").fill(script(asks))
    page.get_by_label("Agent", exact=True).fill(site.user.agent())
    press(page, "Start")
    expect_status(page, "Waiting")
    visit(page, site, "")
    expect(page).to_have_title("(1) Overview · acpq")
    assert not (site.user.cwd / "notes").exists()
    press(page, "Allow")
    expect(page).to_have_title("Overview · acpq")
    wait_until((site.user.cwd / "notes").exists)


def test_a_run_is_cancelled_and_retried(page, site):
    run = site.start(script({"first": 1, "then": ["Stuck.", {"hang": True}], "else": "Mended."}))
    visit(page, site, f"runs/{run}")
    expect(page.locator(".is-message .markdown")).to_have_text("Stuck.")
    press(page, "Cancel")
    press(page, "Cancel the run")
    expect_status(page, "Cancelled")
    press(page, "Retry")
    press(page, "Retry the run")
    expect_status(page, "Completed")
    expect(page.locator(".is-message .markdown")).to_have_text("Mended.")
    assert sum("Stuck." in turn["prompt"] for turn in site.user.agent_events("turn_start")) == 2


def test_markup_and_links_stay_text_and_changes_show(page, site):
    for arguments in (["init", "-q", "repo"], ["-C", "repo", "commit", "--allow-empty", "-qm."]):
        subprocess.run(["git", *arguments], cwd=site.user.cwd, env=site.user.env, check=True)
    diff = {"type": "diff", "path": HOSTILE, "oldText": "old", "newText": HOSTILE}
    call = {"sessionUpdate": "tool_call", "toolCallId": "1", "title": HOSTILE, "content": [diff]}
    steps = script({"update": call}, {"write": "a.html", "content": HOSTILE}, HOSTILE)
    visit(page, site, f"runs/{site.start(HOSTILE + steps, cwd='repo', worktree=True)}")
    page.get_by_role("region", name="Changed files").get_by_text("a.html").click()
    expect(page.locator(".is-message .markdown")).to_have_text(HOSTILE)
    expect(page.locator(".patch .added")).to_have_text([f"+{HOSTILE}"] * 2)
    expect(page.locator("main img, main a")).to_have_text(["Review"])


def test_a_loop_is_paused_and_triggered(page, site):
    agent = ("--agent", site.user.agent())
    site.user("loop", "--cron", "0 3 29 2 *", "--detach", "--name", "leap", *agent, "hello")
    visit(page, site, "loops")
    press(page, "Pause")
    expect(page.locator(".loop .badge")).to_have_text("Paused")
    press(page, "Trigger")
    page.get_by_text("History").click()
    expect(page.get_by_text("Tick 1 · Completed")).to_be_visible()
    visit(page, site, "workers")
    expect(page.get_by_text("of 8 slots busy")).to_be_visible()


def test_the_items_of_a_loop_are_on_a_board(page, site):
    member = {
        "title": "<b>Fix</b>",
        "links": {"pull_request": "https://forge/1", "ticket": "data:,"},
    }
    each = ("--each", "true", "--interval", "1h", "--agent", site.user.agent())
    site.user("loop", *each, "--detach", "--name", "board", "hello")
    site.user("loops", "trigger", "board", "--input-json", json.dumps({"id": 1, "acpq": member}))
    visit(page, site, "loops")
    column = page.get_by_role("region", name="Pull request open")
    expect(column.get_by_role("link")).to_have_text(["1 · <b>Fix</b>", "Pull request", "Review"])
    expect(column).to_contain_text("Pull request (forge)")
    site.user("loops", "pause", "board")
    site.user("loops", "redo", "board", "1")
    expect(page.get_by_role("region", name="Waiting")).to_contain_text("the loop is paused")
    site.user("loops", "rm", "board")


def test_a_preset_is_guided(page, site):
    rules = site.user.write("rules.json", '[{"match": "", "steps": ["Busy.", {"hang": true}]}]')
    agent = site.user.agent("--rules", rules)
    run = site.start("add a page", preset="autocode", agent=agent, pool="later")
    visit(page, site, f"runs/{run}")
    # What is typed before the first iteration is still there once the page shows it.
    page.get_by_label("Guidance").fill("mind the tabs")
    site.user("down")
    site.user("up", "--pool", "later")
    expect(page.get_by_role("region", name="Iterations")).to_be_visible()
    expect(page.locator(".is-message .markdown")).to_have_text("Busy.")
    expect(page.get_by_label("Guidance")).to_have_value("mind the tabs")
    page.get_by_label("End this turn first").check()
    press(page, "Guide")
    expect(page.get_by_role("log")).to_contain_text("mind the tabs")
    assert site(f"/api/runs/{run}/cancel", {}).json == {"changed": True}
    expect_status(page, "Cancelled")


def test_a_long_transcript_opens_at_its_end_and_scrolls_back(page, site):
    run = site.start(script({"tool": "call {n}.", "repeat": 700}))
    wait_until(lambda: site(f"/api/runs/{run}").json["endedAt"])
    visit(page, site, f"runs/{run}")
    expect(page.get_by_text("call 699.")).to_be_in_viewport()
    expect(page.locator(".tool")).to_have_count(200)
    page.get_by_role("log").evaluate("pane => { pane.scrollTop = 0 }")
    expect(page.locator(".tool")).to_have_count(400)
    expect(page.get_by_text("call 500.")).to_be_in_viewport()


def test_an_unknown_run_and_a_missing_token_are_explained(page, site, browser):
    visit(page, site, "runs/zzzzzz")
    expect(page.get_by_text("There is no run")).to_be_visible()
    with browser.new_page() as stranger:
        assert stranger.goto(site.origin).status == 401
        expect(stranger.get_by_text("This page needs its link")).to_be_visible()


def test_it_reconnects_after_the_broker_restarts(page, site):
    visit(page, site, f"runs/{site.start(script('Before. ', {'wait_for': 'back'}, 'After.'))}")
    expect(page.locator(".is-message .markdown")).to_have_text("Before.")
    pids = local.status(Home(site.user.home)).pids
    os.kill(pids["supervisor"], signal.SIGSTOP)  # so that the outage lasts until it is seen
    try:
        os.kill(pids["broker"], signal.SIGKILL)
        expect(page.locator(".banner")).to_contain_text("broker cannot be reached")
        assert site("/api/runs", {"prompt": "late", "agent": "demo"}).status == 503
    finally:
        os.kill(pids["supervisor"], signal.SIGCONT)
    site.user.write("back", "")
    expect_status(page, "Completed")
    expect(page.locator(".is-message .markdown")).to_have_text("Before. After.")
    expect(page.locator(".link")).to_have_text("Live")
