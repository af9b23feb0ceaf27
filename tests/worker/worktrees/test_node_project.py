"""A fan-out over tickets, on a Node project with a dependency, an `.env` and a submodule."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import anyio
import pytest

from tests.rig.user import script
from tests.rig.waiting import eventually
from tests.worker.worktrees.repos import git

pytestmark = pytest.mark.anyio

TICKETS = Path(__file__).with_name("shop_tickets")
ALLOW_PATHS = ("-c", "protocol.file.allow=always")
NPM = {f"npm_config_{name}": "false" for name in ("audit", "fund", "update_notifier")}
NPM["npm_config_offline"] = "true"

SHOP = {
    ".gitignore": "node_modules\n.env\n",
    ".worktreeinclude": ".env\n",
    "cart.js": 'exports.total = (lines) => require("sum")(lines.map((line) => line.price));\n',
    "test.js": """
        const assert = require("assert"), fs = require("fs");
        assert.equal(fs.readFileSync(".env", "utf8"), "TOKEN=private\\n");
        assert.equal(require("./cart").total([{ price: 2, quantity: 1 }]), 2);
        assert.ok(require("./money").show(2).startsWith("2"));
    """,
}
QUANTITY = "sed -i 's/line.price/line.price * line.quantty/' cart.js; git commit -qam Multiply"
RULES = [
    {"match": "ignores the quantity", "steps": [{"shell": QUANTITY}]},
    {"match": "lose their cents", "steps": [{"shell": "sed -i 's/(0)/(2)/' money/index.js"}]},
    {"match": "every currency", "steps": [{"shell": "echo 'throw 1' >> cart.js"}]},
    {"match": "The tests fail", "steps": [{"shell": "sed -i s/quantty/quantity/ cart.js"}]},
]


def write(directory, files):
    directory.mkdir(exist_ok=True)
    for name, content in files.items():
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return directory


def publish(directory, remote):
    git(directory, "add", "-A")
    git(directory, "commit", "-qm", "first")
    git(directory, "clone", "-q", "--bare", ".", remote)
    git(directory, "remote", "add", "origin", remote)
    return remote


def make_shop(user, top):
    """The remotes of the project and of its submodule."""
    adding = "module.exports = (numbers) => numbers.reduce((a, b) => a + b, 0);"
    package = {"name": "sum", "version": "1.0.0"}
    write(top / "package", {"package.json": package, "index.js": adding})
    shutil.make_archive(top / "sum", "gztar", top, "package")
    money = write(top / "money", {"index.js": "exports.show = (price) => price.toFixed(0);\n"})
    git(money, "init", "-qb", "main")
    money_remote = publish(money, top / "money.git")
    scripts, needs = {"test": "node test.js"}, {"sum": f"file:{top}/sum.tar.gz"}
    write(user.cwd, SHOP | {"package.json": {"scripts": scripts, "dependencies": needs}})
    lock = ["npm", "install", "--package-lock-only", "--lockfile-version=3"]
    subprocess.run(lock, cwd=user.cwd, env=user.env | NPM, check=True, capture_output=True)
    git(user.cwd, "init", "-qb", "main")
    git(user.cwd, *ALLOW_PATHS, "submodule", "add", money_remote, "money")
    remote = publish(user.cwd, top / "shop.git")
    write(user.cwd, {".env": "TOKEN=private\n", "cart.js": "my half-written edit"})
    return remote, money_remote


@pytest.mark.timeout(240)
async def test_tickets_become_branches_though_workers_die_in_the_setup_and_the_push(
    cluster, tmp_path
):
    user = cluster.user
    remote, money = make_shop(user, tmp_path)
    status = git(user.cwd, "status", "--porcelain")
    agent = user.agent("--rules", user.write("../rules.json", json.dumps(RULES)))

    def doomed_worker(point):
        return cluster.worker(wait=False, ACPQ_CRASH_AT=point, **NPM)

    async def wait_for_death(worker):
        assert await eventually(worker.poll, "the crash point") == -signal.SIGKILL

    cluster.coordinator(wait=False)
    flags = (
        "--input-file",
        TICKETS / "tickets.json",
        "--agent",
        agent,
        "--approve-all",
        "--no-wait",
    )
    run_id = user("submit", TICKETS / "flow.py", *flags, "--attempts", 5).stdout.strip()
    await wait_for_death(doomed_worker("worktree.set_up"))
    assert user.agent_events("start") == []
    async with user.client() as client:
        handle = await client.run(run_id)

        async def is_waiting():
            return (await handle.summary()).status not in ("queued", "running")

        worker = doomed_worker("worktree.push_recorded:2")
        await eventually(is_waiting, "the approvals")
        approvals = (await handle.show()).approvals
        assert len(approvals) == 2, user("runs", "show", run_id, code=None).stdout
        summaries = "".join(approval.summary for approval in approvals)
        assert "+++ b/money/index.js" in summaries
        assert "line.price * line.quantity" in summaries
        async with anyio.create_task_group() as answers:
            for approval in approvals:
                answers.start_soon(client.approvals.answer, approval.id, "push")
            await wait_for_death(worker)
            await wait_for_death(doomed_worker("worktree.pushed"))
            sent = set(git(remote, "for-each-ref", "refs/heads/fix").splitlines())
            cluster.worker(wait=False, **NPM)
        run = await handle.result()

        report = run.outputs["report"]
        assert (report["SHOP-1"], report["SHOP-2"]) == ("fix/SHOP-1", "fix/SHOP-2")
        assert "npm test" in report["SHOP-3"]
        assert sent
        assert sent <= set(git(remote, "for-each-ref", "refs/heads/fix").splitlines())

        more = script({"shell": "echo Fixed > NEWS; git add NEWS; git commit -qm News"})
        before = git(remote, "rev-parse", "fix/SHOP-1")
        user("runs", "continue", run_id, "--item", "SHOP-1", more)
        later = (await client.runs())[0].run_id
        user("runs", "push", later, "-m", "Add the news")
        assert "Nothing to do" in user("runs", "push", run_id, "--item", "SHOP-1").stdout
        user("runs", "discard", run_id, "--item", "SHOP-3")
        assert sorted((await client.clean(later, run_id)).cleaned) == sorted([later, run_id])

    def subjects(repository, span):
        return git(repository, "log", "--format=%s", span).splitlines()

    assert subjects(remote, before) == ["The total ignores the quantity", "Multiply", "first"]
    assert sorted(subjects(remote, f"{before}..fix/SHOP-1")) == ["Add the news", "News"]
    assert git(remote, "diff", "--name-only", "main", "fix/SHOP-1") == "NEWS\ncart.js"
    for repository in (remote, money):
        assert subjects(repository, "fix/SHOP-2") == ["Prices lose their cents", "first"]
        assert subjects(repository, "main") == ["first"]
    assert git(remote, "rev-parse", "fix/SHOP-2:money") == git(money, "rev-parse", "fix/SHOP-2")
    assert git(user.cwd, "status", "--porcelain") == status
