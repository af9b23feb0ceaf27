"""Commands' output, role loops, repeated actions, the New run form and search, in Chromium."""

from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from tests.acpq.flows.author import write_flow
from tests.acpq.presets.cast import PANEL, cast, commit_all, emit, git, prompts, tool
from tests.cli.dashboard.test_page import expect_status, press, visit
from tests.rig.user import script
from tests.rig.waiting import wait_until

YES, NO = '{"affirm": true}', '{"affirm": false}'
FLOW = r"""
@flow.compute
def plan(ctx):
    return [{"id": "TICKET-42"}]

@flow.shell
def build(ctx):
    say = r"printf '\033[31mred\033[0m <b>\n1%%\r99%%\n'"
    return ["sh", "-c", say + "; while [ ! -e built ]; do sleep 0.02; done"]

@flow.preset("panel.toml")
def polish(ctx):
    return "polish it"

flow.fan_out(plan, over="$", to=build, join=polish, key="$.id")
"""


def twice_at_once(site, path, body, key):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: site(path, body, {"acpq-request": key}), range(2))
    assert (first.status, second.status) == (200, 200), (first.body, second.body)
    return first.json, second.json


def test_the_form_keeps_its_fields_and_sends_the_newer_ones(page, site):
    user = site.user
    commit_all(user)
    git(user, "tag", "first")
    user.write("later.txt", "")
    commit_all(user)
    typed = {
        "Prompt or objective": f"{'padding ' * 20}Zeppelin {script('Done.')}",
        "Agent": user.agent(),
        "Budget in dollars": "2.5",
        "Base": "first",
        "Set-up command": 'test ! -e later.txt && echo "set $((1 + 1))"',
    }
    chosen = {"Permissions": "deny-all", "Sandbox": "off"}
    press(page, "New run")
    page.get_by_label("Work in a git worktree").check()
    for label, value in typed.items():
        page.get_by_role("dialog").get_by_label(label).first.fill(value)
    for label, value in chosen.items():
        page.get_by_label(label).select_option(value)
    page.get_by_role("combobox", name="Place").select_option("repo")
    expect(page.get_by_label("Repository")).to_be_visible()
    page.get_by_role("combobox", name="Place").select_option("")
    page.keyboard.press("Escape")
    expect(page.get_by_role("heading", name="New run")).to_have_count(0)
    press(page, "New run")
    for label, value in (typed | chosen).items():
        expect(page.get_by_role("dialog").get_by_label(label).first).to_have_value(value)
    page.get_by_role("button", name="Start", exact=True).dblclick()
    expect_status(page, "Completed")
    expect(page.locator(".is-log")).to_contain_text("set 2")
    assert site("/api/runs").json["total"] == 1

    press(page, "New run")
    page.get_by_label("Prompt or objective").fill("far away")
    page.get_by_role("combobox", name="Place").select_option("pool")
    page.get_by_role("textbox", name="Pool").fill("far")
    press(page, "Start")
    expect(page.locator("main .notice")).to_contain_text("no worker serves the pool far")
    press(page, "Cancel")
    press(page, "Cancel the run")
    expect_status(page, "Cancelled")


def test_a_role_loop_shows_iterations_votes_tasks_and_guidance(page, site):
    user = site.user
    user.write("panel.toml", PANEL.replace("branches = 3", "branches = 1"))
    first = [tool("task", "add", "Warm the pot"), {"wait_for": "go"}, emit("work.ready", "brewed")]
    second = [tool("task", "complete", "task-1"), emit("work.ready", "brewed again")]
    agent = cast(user, maker=[first, second], judge=[[NO], [YES]])["agent"]
    run = site.start("make tea", preset="panel.toml", agent=agent, permissions="approve-all")
    visit(page, site, f"runs/{run}")
    expect(page.get_by_role("region", name="Tasks")).to_contain_text("0 of 1 done")
    twice_at_once(site, f"/api/runs/{run}/guide", {"text": "no sugar"}, "a")
    messages = page.get_by_role("region", name="Your messages").locator(".note .what")
    expect(messages).to_have_text(["no sugarWaits for the next turn"])
    user.write("go", "")
    expect_status(page, "Completed")
    expect(messages).to_have_text(["no sugarDelivered in iteration 2"])
    assert [prompt.count("no sugar") for prompt in prompts(user)[-4:]] == [0, 1, 1, 0]
    rows = page.locator(".iteration")
    expect(rows.locator("strong")).to_have_text(
        ["1. maker", "2. stage vote", "3. maker", "4. stage vote"]
    )
    expect(rows.nth(0)).to_contain_text("loop.start → work.readybrewed")
    expect(rows.nth(1)).to_contain_text("Result: not passedjudge[0] voted no")
    expect(rows.nth(3)).to_contain_text("Result: passedjudge[0] voted yes")
    expect(page.get_by_role("region", name="Tasks")).to_contain_text("1 of 1 done")
    rows.nth(0).click()
    expect(page.get_by_role("log")).to_contain_text("iteration 1 of")


def test_a_flow_shows_its_command_live_and_its_role_loop_and_is_found(page, site):
    user = site.user
    user.write("panel.toml", PANEL.replace("branches = 3", "branches = 1"))
    agent = cast(user, maker=[emit("work.ready")], judge=[[YES]])["agent"]
    flags = ("--agent", agent, "--approve-all", "--no-wait", "--format", "json")
    run = user("submit", write_flow(user, FLOW), *flags).json
    visit(page, site, f"runs/{run['runId']}")
    expect(page.locator(".is-log pre")).to_have_text("red <b> 99%")
    user.write("built", "")
    expect_status(page, "Completed")
    rows = page.get_by_role("region", name="Iterations of polish").locator(".iteration strong")
    expect(rows).to_have_text(["1. maker", "2. stage vote"])

    long = site.start(f"{'padding ' * 20}Éclair and then Gondola")
    owner = site(f"/api/runs/{long}").json["owner"]
    visit(page, site, "runs")
    for words, found in (("ticket-42", run["runId"]), (f"gondola éclair {owner}", long)):
        page.get_by_label("Search runs").fill(words)
        expect(page.locator("a.row")).to_contain_text([found])
        expect(page.locator("a.row")).to_have_count(1)


def test_a_repeated_action_is_done_once(page, site):
    user = site.user
    user("loop", "--cron", "0 3 29 2 *", "--detach", "--name", "leap", "--agent", user.agent(), "a")
    visit(page, site, "loops")

    def lose_answer(route):
        route.fetch()
        route.abort()

    page.route("**/trigger", lose_answer, times=1)
    press(page, "Trigger")
    expect(page.locator(".toast")).to_contain_text("did not answer")
    page.get_by_role("button", name="Trigger").dblclick(delay=100)
    expect(page.locator(".toast")).to_contain_text("Triggered")
    ticks = twice_at_once(site, "/api/loops/leap/trigger", {}, "b")
    assert [tick["tick"] for tick in ticks] == [2, 2]

    run = site.start(script({"permission": "Edit", "then": [{"error": -32603}]}))
    wait_until(lambda: site(f"/api/runs/{run}").json["status"] == "waiting")
    (approval,) = user("approvals", "list", "--format", "json").json
    for _ in range(2):
        twice_at_once(site, f"/api/approvals/{approval['id']}", {"verdict": "allow"}, "c")
    wait_until(lambda: site(f"/api/runs/{run}").json["endedAt"])
    first, second = twice_at_once(site, f"/api/runs/{run}/retry", {}, "d")
    assert first["runId"] == second["runId"] != run
    twice_at_once(site, f"/api/runs/{first['runId']}/cancel", {}, "e")
