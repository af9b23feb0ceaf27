"""The set-up command of a worktree."""

import json
import signal
from pathlib import Path

import pytest

from acpq.config.home import Home
from acpq.config.settings import load_settings, trust
from acpq.errors import FlowError, UsageError
from acpq.flows.flow import Flow
from acpq_worker.worktrees.setup import reason_in
from tests.acpq.flows.author import Author
from tests.rig.user import script
from tests.rig.waiting import wait_until
from tests.worker.worktrees.repos import LINES, in_worktree, make_repository

pytestmark = pytest.mark.anyio

SETUP = "echo installing; echo 1 >> deps.log; echo x > 'left é'; sed -i 1s/line/SETUP/ a.txt"

FORKS = """
    @flow.compute
    def plan(ctx):
        return [Path("who.log").read_text()]
    @flow.compute
    def inherits(ctx):
        return [Path("who.log").read_text()]
    @flow.compute
    def outer(ctx):
        return [Path("who.log").read_text()]
    @flow.compute
    def inner(ctx):
        return Path("who.log").read_text()
    @flow.compute
    def inner_join(ctx):
        return [*ctx[outer], *ctx.branches]
    @flow.compute
    def outer_join(ctx):
        return [*ctx[inherits], *ctx.branches[0]]
    @flow.compute
    def join(ctx):
        return [*ctx[plan], *ctx.branches[0], Path("who.log").read_text()]
    flow.fan_out(plan, to=inherits, join=join, worktree=True)
    flow.fan_out(inherits, to=outer, join=outer_join, worktree=True, setup="printf fork >> who.log")
    flow.fan_out(outer, to=inner, join=inner_join, worktree=True)
"""


async def test_the_setup_is_a_step_and_what_it_leaves_is_no_change(user, repo, client):
    work = "cat deps.log 'left é' > seen.txt; echo end >> a.txt; git add -A; git commit -qm all"
    handle = await in_worktree(user, client, work, setup=f"{SETUP}; rm b.txt")

    run = await handle.show()
    setup, turn = run.steps
    assert (setup.node, setup.outcome, setup.log) == ("setup", "ok", "installing\n")
    assert setup.started_at < setup.ended_at <= turn.started_at
    assert (turn.outcome, turn.log) == ("ok", None)
    assert (await handle.apply()).files == ["a.txt", "seen.txt"]
    assert (repo / "a.txt").read_text() == f"{LINES}end\n"
    assert (repo / "seen.txt").read_text() == "1\nx\n"


async def test_a_failed_setup_pays_no_agent_and_a_retry_can_mend_it(user, repo, client):
    report = "echo 'npm error no such package' >&2; seq -f 'npm error usage %g' 500; exit 3"
    broken = f"{SETUP}; {report}"
    flags = ("--agent", user.agent(), "--worktree", "--approve-all")
    prompt = script({"shell": "cp deps.log seen.txt"}, "done")

    failed = user(*flags, "--setup", broken, "exec", prompt, code=1)

    assert "the set-up exited with 3: npm error no such package" in failed.error
    assert "setup │ installing" in failed.stderr
    assert not user.agent_log.exists()
    run = (await client.runs(limit=1))[0]
    assert not run.has_changes
    slow = await client.retry(run.run_id, setup="sleep 60", setup_timeout=0.2, env=user.env)
    assert "raise --setup-timeout" in (await slow.result()).error
    options = {"setup": "echo 2 > deps.log", "setup_timeout": 0, "env": user.env}
    mended = await (await client.retry(slow.run_id, **options)).result()
    assert (mended.ok, mended.worktrees[0].files) == (True, ["seen.txt"])


async def test_each_worktree_is_set_up_once_with_its_nearest_command(repo, author):
    outputs = await author.outputs(FORKS, worktree=True, setup="printf run >> who.log")
    assert outputs["join"] == ["run", "run", "fork", "fork", "run"]


async def test_a_setup_that_was_cut_short_runs_again_and_leaves_no_change(cluster):
    user = cluster.user
    make_repository(user.cwd)
    cluster.coordinator(wait=False)
    first = cluster.worker(ACPQ_CRASH_AT="worktree.set_up")
    async with user.client() as client:
        prompt = script({"shell": "cp deps.log seen.txt"}, "done")
        handle = await client.exec(prompt, **user.options(), worktree=True, setup=SETUP)
        wait_until(lambda: first.poll() == -signal.SIGKILL)
        cluster.worker(wait=False)
        run = await handle.result()
    assert (run.ok, run.worktrees[0].files) == (True, ["seen.txt"])
    assert Path(run.worktrees[0].directory, "seen.txt").read_text() == "1\n1\n"
    assert len(user.agent_events("turn_start")) == 1


async def test_a_setup_without_a_worktree_is_refused(user, client):
    with pytest.raises(UsageError, match=r"--setup .* add --worktree"):
        await client.exec("hi", **user.options(), setup="true")
    with pytest.raises(FlowError, match="worktree=True"):
        Flow("f").fan_out("a", to="b", join="c", setup="true")


def test_a_projects_setup_needs_trust(tmp_path):
    home, project = Home(tmp_path / "home"), tmp_path / ".acpqrc.json"
    (home.path / "config.json").write_text(json.dumps({"worktree": {"setup": "mine"}}))
    project.write_text(json.dumps({"worktree": {"setup": "theirs", "setupTimeout": "1m"}}))

    loaded = load_settings(home, tmp_path)
    assert loaded.untrusted == ["worktree.setup"]
    assert (loaded.settings.worktree.setup, loaded.settings.worktree.setup_timeout) == ("mine", 60)
    trust(home, project)
    assert load_settings(home, tmp_path).settings.worktree.setup == "theirs"


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["building", "sh: 1: pnpm: not found"], 1),
        (["Collecting x", "ERROR: No matching distribution found for x", "[notice] Upgrade"], 1),
        (
            [
                "npm error code EUSAGE",
                "npm error",
                "npm error The `npm ci` command can only install with a package-lock.json",
                "npm error Run npm help ci for more info",
                "npm error A complete log of this run can be found in: /x.log",
            ],
            2,
        ),
    ],
)
def test_the_reason_is_the_line_that_tells_it(lines, reason):
    assert reason_in(lines) == lines[reason]


BUILD = """
    @flow.compute
    def build(ctx):
        Path("built.log").write_text("built")
    @flow.compute
    def use(ctx):
        assert Path(ctx.input).exists()
        return Path("built.log").read_text()
    flow.edge(build, use)
"""


async def test_only_the_ignored_files_of_a_step_or_a_session_keep_a_worktree(user, repo, author):
    client, mended = author.client, user.cwd / "mended.log"
    failed = await author.run(BUILD, str(mended), worktree=True)
    session = {**user.options(), "ship": True, "setup": "echo 1 >> deps.log"}
    first = await (
        await client.session(script({"shell": "echo 2 >> deps.log"}), **session)
    ).result()
    (repo / "env.log").write_text("included")
    prepared = {"setup": "mkdir out.log; touch deps.log out.log/old", "include": ["env.log"]}
    built = await (await in_worktree(user, client, "cp -p a.txt out.log", **prepared)).show()
    done = await (await in_worktree(user, client, "touch env.log", **prepared)).show()

    wait_until(lambda: not Path(done.worktrees[0].directory).exists())

    assert Path(first.worktrees[0].directory, "deps.log").read_text() == "1\n2\n"
    assert Path(built.worktrees[0].directory, "out.log/a.txt").exists()
    mended.touch()
    retry = await author.retry(failed)
    assert retry.outputs["use"] == "built"
    await client.clean(retry.run_id)
    wait_until(lambda: not Path(failed.worktrees[0].directory).exists())


MOVING = """
    @flow.compute
    def first(ctx):
        Path("first.txt").write_text(Path("deps.log").read_text())
    @flow.compute
    def second(ctx):
        return [Path(name).read_text() for name in ("first.txt", "deps.log", "left é")]
    flow.edge(first, second)
"""


async def test_the_setup_runs_again_on_the_next_worker(cluster, tmp_path):
    user = cluster.user
    make_repository(user.cwd)
    cluster.coordinator(wait=False)
    first = cluster.worker(ACPQ_CRASH_AT="worker.reported", ACPQ_HOME=str(tmp_path / "a"))
    async with user.client() as client:
        handle = await Author(user, client).start(MOVING, ship=True, setup=SETUP)
        wait_until(lambda: first.poll() == -signal.SIGKILL)
        cluster.worker(wait=False, ACPQ_HOME=str(tmp_path / "b"))
        run = await handle.result()
    assert [step.node for step in run.steps] == ["setup", "first", "setup", "second"]
    assert run.outputs["second"] == ["1\n", "1\n", "x\n"]
    assert run.worktrees[0].files == ["first.txt"]
