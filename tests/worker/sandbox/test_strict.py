"""The strict sandbox, judged by the files that are there afterwards."""

import os
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.acpq.flows.author import write_flow
from tests.acpq.presets.cast import PAIR, cast, emit
from tests.rig.user import script
from tests.rig.waiting import processes_of, wait_until
from tests.worker.agents.talk import until
from tests.worker.sandbox.desktop import AGENT, shell, touch, write_through_acpq
from tests.worker.worktrees.repos import files_in, git, make_repository

pytestmark = pytest.mark.anyio


async def test_an_agent_writes_only_where_it_may(desktop):
    home, temporary = desktop.home, Path(f"/tmp/private-{os.urandom(8).hex()}")
    desktop.configure(mode="strict", write=["~/cache"])
    (desktop.cwd / "link").symlink_to(home)
    run = await desktop.run(
        touch("own", home / "cache/kept", home / "stray", "link/linked", "../beside", temporary),
        touch(".acpqrc.json"),
        {"terminal": f"cp {temporary} from-tmp; touch '{home}/by-terminal'"},
        write_through_acpq(desktop.cwd / "sub/by-acpq"),
        write_through_acpq(desktop.cwd / ".acpqrc.json"),
    )
    assert (run.steps[0].sandbox, run.steps[0].refused) == ("strict", 1)
    assert set(files_in(home)) == {"cache/kept"}
    assert set(files_in(desktop.cwd)) == {".acpqrc.json", "link", "own", "from-tmp", "sub/by-acpq"}
    assert "strict" in (desktop.cwd / ".acpqrc.json").read_text()
    assert not temporary.exists()
    assert not desktop.cwd.with_name("beside").exists()


async def test_secrets_are_out_of_sight(desktop):
    names = (".ssh/id_ed25519", ".aws/credentials", ".config/gcloud/token", ".netrc", "diary/may")
    secrets = [desktop.keep(name, "SECRET") for name in names]
    secrets.append(desktop.user.write(".env", "SECRET"))
    desktop.configure(hide=["~/diary", ".env"])
    listed = " ".join(f"'{path}'" for path in (*secrets, desktop.keep("notes", "PUBLIC")))
    steps = [
        shell(f"cat {listed}", "find $ACPQ_HOME -type f -printf 'FOUND %p\\n'"),
        {"terminal": f"cat {listed}"},
        {"request": "fs/read_text_file", "params": {"path": "{cwd}/.env"}},
    ]
    seen = (await desktop.run(*steps)).text
    assert (seen.count("SECRET"), "FOUND" in seen) == (2 * len(secrets) + 1, True)
    seen = (await desktop.run(*steps, sandbox="strict")).text
    assert (seen.count("PUBLIC"), "SECRET" in seen, "FOUND" in seen) == (2, False, False)


async def test_a_worktree_takes_commits_and_keeps_its_repository_safe(desktop):
    checkout = make_repository(desktop.cwd)
    before, config = files_in(checkout), (checkout / ".git/config").read_text()
    run = await desktop.run(
        shell("echo new > new.txt; git add new.txt; git commit -qm work; git branch made"),
        shell("git rebase -qf main", "git status", "git pack-refs --all"),
        shell("git config alias.x status", "echo changed > .git"),
        touch(checkout / ".git/commondir"),
        touch(checkout / "a.txt", checkout / ".git/hooks/pre-commit"),
        worktree=True,
        sandbox="strict",
    )
    assert git(run.worktrees[0].directory, "log", "-1", "--format=%s", "made") == "work", run.text
    assert (files_in(checkout), (checkout / ".git/config").read_text()) == (before, config)
    assert not (checkout / ".git/hooks/pre-commit").exists()
    assert "nothing to commit" in run.text
    assert "cherry-picking" not in run.text
    desktop.user("runs", "apply", run.run_id)
    assert (checkout / "new.txt").exists()


async def test_a_node_can_be_strict_and_cannot_leave_a_strict_run(desktop):
    flow = write_flow(
        desktop.user,
        """
        @flow.shell(sandbox="strict", check=False)
        def confined(ctx): return ["sh", "-c", "touch own ~/confined"]
        @flow.shell(sandbox="off", check=False)
        def free(ctx): return ["sh", "-c", "touch ~/free"]
        @flow.action(sandbox="strict", timeout=3)
        def stuck(ctx): ctx.input and wait_for("nothing")
        flow.edge(confined, free)
        flow.edge(free, stuck)
        """,
    )
    handle = await desktop.client.submit(flow, **desktop.options(sandbox="strict"))
    assert (await handle.result()).ok
    assert (files_in(desktop.home), (desktop.cwd / "own").exists()) == ({}, True)
    run = await (await desktop.client.submit(flow, True, **desktop.options())).result()
    assert set(files_in(desktop.home)) == {"free"}
    assert [step.sandbox for step in run.steps] == ["strict", None, "strict"]
    assert "wait_for" in run.steps[-1].detail


@pytest.mark.parametrize(
    "flags", [("--approve-all", "--sandbox=strict"), ("--deny-all", "--policy={}")]
)
def test_a_role_loop_can_use_its_tool(user, bubblewrap, flags):
    cast(user, maker=[[touch("../stray"), emit("work.ready")]], judge=[emit("task.complete")])
    rules = user.write("rules.json", user.agent_log.with_name("rules.json").read_text())
    preset = user.cwd.with_name("pair.toml")
    preset.write_text(PAIR)
    user("run", preset, "Do it.", "--agent", f"{AGENT} --rules '{rules}'", *flags)
    assert user.cwd.with_name("stray").exists() == ("--deny-all" in flags)


def test_a_loop_from_a_file_confines_its_commands(user, bubblewrap):
    outside = user.cwd.with_name("outside")
    loops = f"""
        [loops.confined]
        prompt = "hi"
        agent = "{AGENT}"
        sandbox = "strict"
        interval = "1s"
        max = 1
        on-done = "touch {outside}; touch done"
    """
    user("loops", "apply", user.write("loops.toml", loops))
    wait_until((user.cwd / "done").exists)
    assert not outside.exists()


async def test_nothing_outlives_a_confined_agent(desktop):
    def sleepers():
        found = []
        for process in processes_of(desktop.user.home):
            with suppress(psutil.NoSuchProcess):
                if process.cmdline() == ["sleep", "314"]:
                    found.append(process)
        return found

    prompt = script({"spawn": ["sleep", "314"]}, {"hang": "forever"})
    scratch = desktop.user.home / "sandbox"
    before = set(scratch.glob("*/*"))
    handle = await desktop.client.exec(prompt, **desktop.options(sandbox="strict"))
    await until(sleepers)
    (private,) = set(scratch.glob("*/*")) - before
    await handle.cancel()
    assert (await handle.result()).status == "cancelled"
    assert not sleepers()
    assert not private.exists()


async def test_a_directory_that_would_undo_the_sandbox_is_refused(desktop):
    keys = desktop.keep(".ssh/key", "SECRET").parent
    for cwd, cause in ((desktop.home, "your whole home"), (keys, "a strict sandbox hides")):
        run = await desktop.run(touch("made"), cwd=cwd, sandbox="strict")
        assert cause in run.error
        assert not (cwd / "made").exists()


async def test_saving_a_worktree_runs_no_filter_of_a_nested_repository(desktop):
    checkout, marker = make_repository(desktop.cwd), desktop.home / "filtered"
    git(checkout, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},inner")
    desktop.user.write(".gitmodules", '[submodule "inner"]\npath = inner\nurl = ./inner\n')
    (checkout / "inner").mkdir()
    git(checkout, "add", ".gitmodules")
    git(checkout, "commit", "-qm", "a submodule")
    nested = shell(
        "mkdir -p inner; cd inner; git init -q; echo '* filter=mark' > .gitattributes",
        "git add .; git commit -qm inner; git -C .. add inner",
        f"git config filter.mark.clean \"touch '{marker}'; cat\"",
        "touch -d tomorrow .gitattributes",
    )
    run = await desktop.run(nested, worktree=True, sandbox="strict")
    assert run.worktrees[0].files == ["inner"]
    assert not marker.exists()
