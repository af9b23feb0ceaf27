"""The Review view, in Chromium."""

import json

import anyio
import pytest
from playwright.sync_api import expect

from tests.cli.dashboard.site import open_browser
from tests.rig.tools import ToolMissing
from tests.rig.user import script
from tests.rig.waiting import PATIENCE_SECONDS
from tests.worker.worktrees.repos import files_in, git, make_repository

expect.set_options(timeout=PATIENCE_SECONDS * 1000)

PRICES = 'def price(cups):\n    """In cents."""\n    return cups * 250\n'
REPLY = """## Prices

A cup is now **300** cents, as [the menu](https://menu.example/today) says.

- `price` is changed
- <img src=x onerror="alert(1)"> ![chart](https://charts.example/a.png)

```python
assert price(2) == 600  # two cups
```"""
UNTIDY = """
git mv 'old name.txt' 'nëw "name".txt'; chmod +x run.sh; printf '\\0\\1' > logo.bin
printf 'one\\r\\n2\\r\\n' > dos.txt; sed s/250/300/ prices.py > new; mv new prices.py
"""
MANY = "mkdir many; for n in $(seq 500); do echo $n > many/$n.py; done; seq 100000 > huge.txt"


@pytest.fixture(scope="module")
def repo(site):
    repo = make_repository(site.user.cwd)
    files = {"prices.py": PRICES, "old name.txt": "Kept\n", "run.sh": "true\n"}
    for name, text in {**files, "dos.txt": "one\r\ntwo\r\n"}.items():
        (repo / name).write_bytes(text.encode())
    git(repo, "add", ".")
    git(repo, "commit", "-m", "Open the café")
    git(repo.parent, "init", "--bare", "origin.git")
    git(repo, "remote", "add", "origin", repo.parent / "origin.git")
    return repo


@pytest.fixture(scope="module")
def tab(site):
    try:
        with open_browser() as browser:
            tab = browser.new_page()
            tab.set_default_timeout(PATIENCE_SECONDS * 1000)
            tab.goto(site.url)
            expect(tab.get_by_text("Live")).to_be_visible()
            yield tab
    except ToolMissing as missing:
        pytest.skip(str(missing))


@pytest.fixture
def page(tab, site):
    faults = []
    tab.on("pageerror", lambda error: faults.append(error.stack))
    tab.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
    tab.on("request", lambda sent: sent.url.startswith(site.origin) or faults.append(sent.url))
    yield tab
    assert not faults


def shell(command):
    return {"shell": command, "quiet": True}


def decide(page, key, label, *typed):
    """With the keyboard alone."""
    expect(page.locator(".decision").get_by_role("button", name=label)).to_be_visible()
    page.keyboard.press(key)
    expect(page.get_by_role("dialog").get_by_role("heading")).to_have_text(label)
    for text in typed:
        page.keyboard.insert_text(text)
    page.keyboard.press("Control+Enter" if typed else "Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()


def file_named(page, name):
    return page.locator(".file").filter(has_text=name)


def changes(user, run_id=None):
    async def read():
        async with user.client() as client:
            return await client.changes(run_id)

    with anyio.from_thread.start_blocking_portal() as portal:  # Playwright has this thread's loop.
        return portal.call(read)


def test_a_backlog_is_reviewed_from_the_first_diff_to_a_pushed_branch(page, site, repo):
    user, keys = site.user, page.keyboard
    tickets = {
        "Raise the prices": [shell(UNTIDY), {"cost": 0.25}, REPLY],
        "Write the menu": [{"write": "menu.md", "content": "Tea\n"}, {"cost": 0.5}, "A menu."],
        "Rename the shop": [shell("echo Chez nous > a.txt; echo false > run.sh"), "Renamed."],
    }
    for number, title in enumerate(tickets, 1):
        user.write(f"../todo/{number}.md", f"# {title}\n\nPlease.\n")
    rules = [{"match": title, "steps": steps} for title, steps in tickets.items()]
    more = [{"append": "menu.md", "content": "Coffee\n"}, {"cost": 0.25}, "It has coffee."]
    rules.append({"match": "^Add coffee", "steps": more})
    agent = user.agent("--rules", user.write("../rules.json", json.dumps(rules)))
    flags = ("--agent", agent, "--approve-all", "--check", "sh run.sh", "--ask", "--detach")
    user("backlog", "--from", repo.parent / "todo", "--repairs", 0, *flags)

    page.goto(f"{site.origin}/#/loops")
    expect(page.get_by_role("region", name="Needs you").locator("article")).to_have_count(2)
    expect(page.get_by_role("region", name="Failed")).to_contain_text("Rename the shop")
    keys.press("2")
    rows, title = page.locator(".changes .row"), page.locator(".decision h2")
    expect(rows).to_contain_text(list(tickets))
    expect(rows.first).to_contain_text("5 files · checks passed · $0.25")
    expect(page.locator(".file .name")).to_have_text(
        ["dos.txt", "logo.bin", 'old name.txt → nëw "name".txt', "prices.py", "run.sh"]
    )
    expect(page.locator(".file > summary small")).to_have_text(
        ["CRLF", "added · binary", "renamed", "", "now executable"]
    )
    summary = page.locator(".markdown")
    expect(summary.locator("strong")).to_have_text("300")
    expect(summary).to_contain_text("the menu (https://menu.example/today)")
    expect(summary).to_contain_text('<img src=x onerror="alert(1)"> [image: chart]')
    for _ in range(4):
        keys.press("]")
    expect(file_named(page, "prices.py").locator(".is-added .code-number")).to_have_text("300")
    keys.press("f")
    expect(page.locator(".line")).to_have_count(0)

    # The first ticket is approved, and the flow makes its branch.
    decide(page, "p", "Push")
    expect(title).to_contain_text("Write the menu")

    # The second is rejected, changed on request, and pushed by hand.
    decide(page, "r", "Reject")
    expect(rows.filter(has_text="Write the menu").get_by_label("Failed")).to_be_visible()
    expect(rows).to_have_count(2)
    keys.press("k")
    expect(page.locator(".is-added code")).to_have_text(["Tea"])
    seen, _ = changes(user)
    decide(page, "c", "Ask for a change", "Add coffee")
    expect(page.locator(".is-added code")).to_have_text(["Tea", "Coffee"])
    expect(page.get_by_text("passed, before the latest edits")).to_be_visible()
    expect(page.get_by_text("To review")).to_be_visible()
    newer, _ = changes(user)
    assert (newer.id, newer.name, newer.summary) == (seen.id, seen.name, "It has coffee.")
    assert (newer.usage.cost, len(newer.files)) == (0.75, 1)
    for action in ("apply", "push", "ask", "discard"):
        stale = {"run": seen.run_id, "id": seen.id, "revision": seen.revision, "text": "Add coffee"}
        assert "no longer the one" in site("/api/changes", stale | {"action": action}).json["error"]
    decide(page, "p", "Push", "the-menu")
    assert git(repo.parent / "origin.git", "show", "the-menu:menu.md") == "Tea\nCoffee"
    assert "300" in git(repo, "show", "acpq/todo/1:prices.py")

    # The third failed its check, conflicts with an edit in the checkout, and is discarded.
    expect(rows).to_contain_text(["2 files · checks failed"])
    expect(title).to_contain_text("Rename the shop")
    user.write("a.txt", "My own edit\n")
    before = files_in(repo)
    decide(page, "a", "Apply")
    expect(page.get_by_role("alert").locator("pre")).to_have_text("a.txt")
    assert files_in(repo) == before
    decide(page, "d", "Discard")
    expect(page.get_by_text("Nothing waits for review")).to_be_visible()
    assert len(user.agent_events("turn_start")) == 4
    assert [each.pushed for each in changes(user, seen.run_id)] == ["the-menu"]


def test_a_large_change_is_read_only_as_far_as_it_is_looked_at(page, site, repo):
    reads = []
    page.on("request", lambda sent: "/changes/lines" in sent.url and reads.append(sent.url))
    run = site.start(script(shell(MANY), "Done."), worktree=True)
    page.goto(f"{site.origin}/#/review?run={run}")
    expect(page.locator(".file-list > summary")).to_have_text("501 files+100,500")
    expect(page.get_by_text("To review")).to_be_visible()
    file_named(page, "huge.txt").locator("summary").click()
    expect(file_named(page, "huge.txt").locator(".line")).to_have_count(500)
    page.locator(".more button").click()
    expect(file_named(page, "huge.txt").locator(".line").last).to_have_text("999+999")
    page.locator(".file-list > summary").click()
    page.locator(".entry", has_text="many/99.py").click()
    expect(file_named(page, "many/99.py").locator(".is-added code")).to_have_text("99")
    assert len(reads) < 100

    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    page.locator(".decision button", has_text="Apply").click()
    page.locator("dialog button", has_text="Apply").dblclick()
    expect(page.locator(".toast")).to_contain_text("Applied 501 files")
    expect(page.locator(".decision")).to_contain_text("Applied")
    assert (len(sent), (repo / "many/500.py").read_text()) == (1, "500\n")
    assert run not in [change.run_id for change in changes(site.user)]


def test_a_permission_card_shows_the_diff_and_the_whole_command(page, site, repo):
    written = {"path": "{cwd}/prices.py", "content": PRICES.replace("250", "0")}
    edit = {"request": "fs/write_text_file", "params": written}
    command = "\n".join(f"echo {number}" for number in range(40)) + "\nrm -r <all>"
    steps = script(
        edit,
        {"permission": "Tidy up", "kind": "execute", "input": {"command": command}},
    )
    page.goto(f"{site.origin}/#/runs/{site.start(steps, permissions='approve-reads')}")
    expect(page.locator(".request .added")).to_contain_text("cups * 0")
    expect(page.locator(".request .removed")).to_contain_text("cups * 250")
    page.get_by_role("button", name="Allow").click()
    expect(page.locator(".request")).to_have_text(command)
    expect(page.get_by_text("41 lines. Scroll to see all.")).to_be_visible()
    page.get_by_role("button", name="Deny").click()
