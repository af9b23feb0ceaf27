"""`acpq backlog --from`: Markdown files become local branches."""

import json
import subprocess
import sys
from pathlib import Path

from tests.acpq.backlog.project import writes
from tests.acpq.presets.cast import PAIR, cast, emit
from tests.rig.user import script
from tests.rig.waiting import wait_until
from tests.worker.worktrees.repos import branches_of, git

DEMO = Path(__file__).parents[3] / "examples/tickets/demo.sh"


def backlog(user, *flags, rules=(), code=0):
    agent = user.agent("--rules", user.write("../ticket-rules.json", json.dumps(rules)))
    command = ("backlog", "--from", "tö do", "--agent", agent, "--approve-all", "--json", *flags)
    return {row["key"]: row for row in user(*command, code=code).json}


def states(rows):
    return {key: row["state"] for key, row in rows.items()}


def test_untidy_files_give_one_branch_each_and_none_again(user, repo):
    text = f"# Café prices\n\n{writes('prices.txt')}\n"
    user.write("tö do/README.md", writes("no.txt"))
    (repo / "tö do/plain.md").write_bytes(text.replace("\n", "\r").encode())
    (repo / "tö do/café au lait.MD").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    idle = user.write("tö do/idle.md", script("No."))
    user.write("a.txt", "my uncommitted edit")
    status, (plain, untidy) = git(repo, "status", "--porcelain"), ("plain", "café-au-lait")

    assert set(states(backlog(user, "--dry-run")).values()) == {"would_start"}
    rows = backlog(user, "--setup", "echo left > by-setup", code=1)
    assert states(rows) == {untidy: "ready", "idle": "failed", plain: "ready"}
    for key in (plain, untidy):
        shown = git(repo, "log", "--format=%s", "--name-only", f"main..{rows[key]['branch']}")
        assert shown == "Café prices\n\nprices.txt"
    prompts = [turn["prompt"] for turn in user.agent_events("turn_start")]
    assert (len(prompts), prompts[0]) == (3, prompts[2])
    assert git(repo, "status", "--porcelain") == status

    # The worktree that has no changes is removed in the background, with its branch.
    wait_until(lambda: f"acpq/{rows['idle']['runId']}" not in branches_of(repo))
    branches = branches_of(repo)
    assert backlog(user, code=1) == rows
    # A loop of another name knows nothing, as on another machine.
    idle.unlink()
    assert set(states(backlog(user, "--name", repo.parent.name)).values()) == {"ready"}
    assert (len(user.agent_events("turn_start")), branches_of(repo)) == (3, branches)

    # The branches are deleted, as after a merge, and no loop remembers the tickets.
    git(repo, "branch", "-D", *(rows[key]["branch"] for key in (plain, untidy)))
    later = ("--name", f"later-{repo.parent.name}")
    assert set(states(backlog(user, *later)).values()) == {"completed"}
    assert len(user.agent_events("turn_start")) == 3
    user.write("tö do/plain.md", f"{text}And more.")
    assert states(backlog(user, *later, "--dry-run")) == {untidy: "completed", plain: "would_start"}
    loop = user("runs", "show", rows[untidy]["runId"], "--json").json["loopId"]
    (repo / "tö do/plain.md").unlink()
    user("loops", "redo", loop, untidy)
    assert states(backlog(user))[untidy] == "ready"

    (repo / "tö do/latin.md").write_bytes("é".encode("latin-1"))
    assert "latin.md is not UTF-8" in user("backlog", "--from", "tö do", "-a", "demo", code=2).error


def test_the_printed_flow_checks_again_after_each_round_of_review(user, repo):
    flow = user.write("../my flow.py", user("backlog", "--print-flow").stdout)
    user.write("tö do/agreed.md", "Write a")
    user.write("tö do/disputed.md", "Write b")
    verdicts = [{"objections": ["Too short"]}, {"objections": []}]
    edit = {"append": "new.txt", "content": "reviewer\n"}
    rules = [
        {"match": "(?s)^Review.*Write b", "steps": [{"say": verdicts[0]}]},
        {"match": "^Review", "replies": [[{"say": verdicts[0]}], [edit, {"say": verdicts[1]}]]},
        {"match": "", "steps": [{"append": "new.txt", "content": "author\n"}, "Done."]},
    ]
    reviewer = user.agent("--rules", repo.parent / "ticket-rules.json", "--name", "reviewer")
    flags = ("--flow", flow, "--review-with", reviewer, "--repairs", 1)
    check = ("--check", f"wc -l < new.txt >> '{repo.parent}/checked'")

    rows = backlog(user, *flags, *check, rules=rules, code=1)

    assert states(rows) == {"agreed": "ready", "disputed": "failed"}, rows
    assert "still objects" in rows["disputed"]["message"]
    assert (repo.parent / "checked").read_text().split() == ["1", "2", "3", "1", "2"]
    assert rows["disputed"]["branch"] not in branches_of(repo)


def test_what_is_pushed_has_passed_and_has_none_of_the_checks_own_files(user, repo):
    user.write("tö do/one.md", writes("new.txt", "untidy\n"))
    seen = repo.parent / "checked"
    leaves = "mkdir -p out; echo '*.o' > out/.gitignore; touch out/a.o report; date >> by-setup"
    check = f"cat new.txt >> '{seen}'; {leaves}; echo tidied >> new.txt"

    (row,) = backlog(user, "--setup", "touch by-setup", "--check", check).values()

    assert git(repo, "diff", "--name-only", "main", row["branch"]) == "new.txt"
    assert git(repo, "show", f"{row['branch']}:new.txt") == "untidy\ntidied"
    assert seen.read_text().split() == ["untidy", "untidy", "tidied"]

    # A check that is cut short leaves nothing either.
    user.write("tö do/two.md", writes("two.txt"))
    row = backlog(user, "--check", "touch report; kill -9 $PPID", "--attempts", 1, code=1)["two"]
    assert user("runs", "diff", row["runId"], "--name-only").stdout == "two.txt\n"


def test_a_role_loop_does_the_work(user, repo):
    user.write("pair.toml", PAIR)
    user.write("tö do/one.md", "Write a file")
    make = [{"write": "new.txt", "content": ""}, emit("work.ready")]
    agent = cast(user, maker=[make], judge=[emit("task.complete")])["agent"]
    flags = ("--preset", "pair.toml", "-i", 5, "--check", "test -e new.txt")
    (row,) = backlog(user, *flags, "--agent", agent).values()
    assert "Write a file" in user.agent_events("turn_start")[0]["prompt"]
    assert git(repo, "diff", "--name-only", "main", row["branch"]) == "new.txt"


def test_the_demo_ends_by_showing_how_to_review(user, tmp_path):
    env = user.env | {"PATH": f"{Path(sys.executable).parent}:{user.env['PATH']}"}
    env = {name: value for name, value in env.items() if not name.startswith("GIT_")}
    done = subprocess.run(
        ["sh", DEMO], env=env | {"TMPDIR": str(tmp_path)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    commands = [line for line in done.stdout.splitlines() if line.startswith("  ")]
    shown = subprocess.run(["sh", "-ec", "\n".join(commands)], env=env, capture_output=True)
    assert shown.returncode == 0, shown.stderr
    assert b"+++ b/docs/" in shown.stdout
