"""acp-loop's lines, and managing loops, at the command line."""

import json
import re
import signal
from datetime import datetime, timedelta

import pytest

from acpq.client.places import locate
from acpq.config.home import Home
from acpq.errors import UsageError
from acpq_cli.flags.loops_file import read_loops_file
from acpq_cli.parsing.argv import parse
from tests.coordinator.loops.facts import prompts
from tests.rig.user import script
from tests.rig.waiting import wait_until

STAMP = r"^\[\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z\] "
ASKING = script({"permission": "edit", "then": "allowed", "else": "refused"})


def loop_lines(stderr):
    lines = re.findall(f"{STAMP}(.*)", stderr, re.MULTILINE)
    return [re.sub(r" \(run \w+\)", "", line) for line in lines if not line.startswith("loop ")]


def read_up_to(process, text):
    return next(line for line in process.stderr if text in line)


@pytest.mark.parametrize(
    ("line", "command", "rest"),
    [
        ("--interval 5m status", "loop", "--interval 5m status"),
        ("--interval=5m --quiet claude", "loop", "--interval=5m --quiet claude"),
        ("--cron x -a claude deploy", "loop", "--cron x -a claude deploy"),
        ("--at 9:00 --flow f.py", "loop", "--at 9:00 --flow f.py"),
        ("claude --cron x report", "loop", "--agent-name claude --cron x report"),
        ("claude --cron x -f p.md", "loop", "--agent-name claude --cron x -f p.md"),
        ("claude loop --cron x report", "loop", "--agent-name claude --cron x report"),
        ("--detach loop --cron x runs", "loop", "--detach --cron x runs"),
        ("exec -- --cron x", "exec", "-- --cron x"),
    ],
)
def test_a_schedule_with_no_verb_means_loop(line, command, rest):
    assert parse(line.split(), lambda: {"claude"}) == (command, rest.split())


def test_interval_with_max(user):
    flags = ["--approve-all", "--auth-policy", "skip", "--until", "", "--max", "2"]
    ran = user("--interval", "100 MS", "--agent", user.agent(), *flags, ASKING)
    assert loop_lines(ran.stderr) == [
        "iteration 1",
        "iteration 1 completed (exit code 0)",
        "iteration 2",
        "iteration 2 completed (exit code 0)",
        "stopping: reached --max 2",
    ]
    assert ran.stdout.count("allowed") == 2


def test_cron_with_until_and_quiet(user):
    flags = ["--approve-reads", "--until", "You said", "--quiet"]
    ran = user("--cron", "* * * * * *", "-a", "demo", *flags, "daily report")
    assert ran.stdout.count('You said: "daily report"') == 1
    assert "[tool]" not in ran.stdout
    assert ran.stderr == ""


def test_a_loop_whose_runs_all_fail_goes_on_and_exits_1(user):
    flags = ["--deny-all", "--non-interactive-permissions", "fail", "--max", "2"]
    ran = user("--interval", "0s", "--agent", user.agent(), *flags, ASKING, code=1)
    assert loop_lines(ran.stderr)[3].startswith("iteration 2 failed (exit code 5)")
    assert "no run of the loop succeeded" in ran.error


def test_a_timeout_cuts_the_wait_short_and_an_unmet_until_exits_3(user):
    user.write("prompt.md", "\ufeffstatus\r\n")
    flags = ["--agent-name", "demo", "--timeout", "2s", "--until", "never", "--format", "events"]
    ran = user("--interval", "600h", *flags, "-f", "prompt.md", code=3)
    assert loop_lines(ran.stderr)[-1] == "stopping: timeout reached after 2s"
    kinds = [event.get("type") for event in ran.json_lines]
    assert kinds.index("tick_started") < kinds.index("run_finished") < kinds.index("tick_finished")


def test_a_flow_with_its_input(user):
    flow = "import acpq\nflow = acpq.Flow('f')\n@flow.compute\ndef echo(ctx): return ctx.input"
    user.write("f.py", flow)
    flags = ["--flow", "f.py", "--input-json", '"é"', "--until", "é", "--format", "json"]
    assert user("loop", "--interval", "1h", *flags).json["outputs"] == {"echo": "é"}


@pytest.mark.parametrize("prompt", ["waiting", script({"hang": True})])
def test_ctrl_c_stops_at_once(user, prompt):
    process = user.start("--interval", "1h", "--agent", user.agent(), prompt)
    read_up_to(process, "completed" if prompt == "waiting" else "iteration 1")
    wait_until(lambda: prompts(user))
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert "stopping: interrupted" in process.stderr.read()
    assert len(wait_until(lambda: user.agent_events("turn_end"))) == 1


def test_a_loop_ends_once_its_client_has_died(user):
    flags = ["--interval", "100ms", "--agent", user.agent()]
    process = user.start(*flags, "hi", env={"ACPQ_LEASE": "2s"})
    name = re.search(r"loop (\w+)", read_up_to(process, "] loop "))[1]
    process.kill()
    assert "its client is gone" in user("loops", "watch", name, code=1).stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--interval", "1s", "--max", "3x"], "'--max'"),
        (["--interval", "1s", "--cron", "* * * * *"], "exclude each other"),
        (["--cron", "0 0 31 2 *"], "never comes"),
        (["--interval", "1s", "--fallback", "claud"], "did you mean 'claude'"),
        (["--interval", "1s", "--agent", "demo", "--until", ""], "would never end"),
        (["--interval", "1s", "--agent", "demo", "--run-timeout", "3x"], "--run-timeout cannot"),
    ],
)
def test_bad_lines_exit_2(user, flags, cause):
    assert cause in user(*flags, "hi", code=2).error


def test_managing_a_detached_loop(user):
    flags = ["--cron", "0 9 1 1 *", "--detach", "--name", "new year", "--agent", user.agent()]
    ran = user(*flags, script({"cost": 0.25}, "hi \x1b[2J"), env={"TZ": "Asia/Tokyo"})
    assert ran.stdout.count("-01-01 09:00:00 JST") == 3
    assert "reboot" in ran.stderr
    assert user("loops", "pause", "new year", "--format", "json").json["status"] == "paused"
    watcher = user.start("loops", "watch", "new year", "--cursor", "0")
    run = user("loops", "trigger", "new year").stdout.strip()
    read_up_to(watcher, "iteration 1 completed")
    assert re.search(r"new year +paused .* completed .*\$0\.25", user("loops").stdout)
    assert "Next: " in user("loops", "resume", "new year").stdout
    assert re.search(rf"1 .* completed +{run} +\$0\.25", user("loops", "show", "new year").stdout)
    loop = user("loops", "show", "new year", "--limit", "0", "--format", "json").json
    assert (loop["timeZone"], loop["history"][0]["runId"]) == ("Asia/Tokyo", run)
    first, second, _ = map(datetime.fromisoformat, loop["nextFirings"])
    assert second - first >= timedelta(days=365)
    user("loops", "rm", "new year")
    assert "hi \\x1b[2J" in watcher.communicate(timeout=30)[0]
    assert "no loop" in user("loops", "show", "new year", code=4).error


def test_apply_makes_the_loops_match_a_file(sole_user):
    user = sole_user

    def apply(*tables, flags=(), code=0):
        text = "\ufeff" + "".join(f"[loops.{table}\r\n" for table in tables)
        user.write("ops é/loops.toml", text)
        ran = user("loops", "apply", "ops é/loops.toml", "--format", "json", *flags, code=code)
        return ran.error if code else {change["name"]: change["action"] for change in ran.json}

    user.write("ops é/task.md", "from a file")
    once = f'once]\ninterval = "1h"\nmax = 1\nfile = "task.md"\nagent = {json.dumps(user.agent())}'
    yearly = 'yearly]\ncron = "@yearly"\nprompt = "hi"\nagent-name = "demo"\nbudget = 5'
    assert apply(once, yearly) == {"once": "create", "yearly": "create"}
    (turn,) = wait_until(lambda: user.agent_events("turn_end"))
    assert (turn["prompt"], turn["cwd"]) == ("from a file", str(user.cwd / "ops é"))
    changed, bad = yearly.replace("hi", "ho"), 'bad]\ninterval = "1s"\nflow = "missing.py"'
    assert "in the loop 'bad'" in apply(changed, bad, flags=["--prune"], code=2)
    planned = apply(changed, flags=["--prune", "--dry-run"])
    assert planned == {"yearly": "update", "once": "remove"}
    user.env = user.env | {"ANOTHER": "shell", "TZ": "Pacific/Auckland"}
    assert apply(once, yearly) == {"once": "unchanged", "yearly": "unchanged"}
    assert apply(changed, flags=["--prune"]) == planned
    assert [loop["task"] for loop in user("loops", "list", "--format", "json").json] == ["ho"]
    assert len(prompts(user)) == 1


def test_a_loops_file_names_any_place(user):
    places = {
        "repo": 'repo = "../origin#main"',
        "inside": 'repo = "../origin"\ncwd = "app"',
        "workspace": 'workspace = "w"\ncwd = "app"',
        "pool": 'pool = "p"',
    }
    common = 'cron = "@yearly"\nagent-name = "demo"\nfile = "task.md"'
    user.write("ops/task.md", "hi")
    text = "".join(f"[loops.placed-{name}]\n{common}\n{keys}\n" for name, keys in places.items())
    path = user.write("ops/loops.toml", text)
    planned = user("loops", "apply", path, "--dry-run", "--format", "json").json
    assert [change["action"] for change in planned] == ["create"] * 4
    found = [locate(Home(user.home), options) for _, options in read_loops_file(path).values()]
    origin = user.cwd / "origin"
    assert [place.cwd for place in found] == [f"{origin}#main", f"{origin} app", "app", ""]
    user.write("ops/loops.toml", '[loops.a]\npool = "p"\npreset = "own.toml, autofix"')
    assert read_loops_file(path)["a"][1]["preset"] == f"{path.parent}/own.toml,autofix"


def test_a_time_in_a_file_stays_when_the_file_is_applied_from_another_zone(sole_user):
    def apply(keys, zone):
        sole_user.write("loops.toml", f'[loops.a]\nprompt = "hi"\nagent-name = "demo"\n{keys}')
        ran = sole_user("loops", "apply", "loops.toml", "--format", "json", env={"TZ": zone})
        return ran.json[0]["action"]

    assert apply('at = "2091-03-01T09:30"', "Asia/Tokyo") == "create"
    assert apply('at = "2091-03-01T09:30"', "Europe/Paris") == "unchanged"
    assert apply('at = "2091-03-01T09:31"', "Asia/Tokyo") == "update"
    assert apply('at = "2091-03-01T09:31"\ntz = "UTC"', "Asia/Tokyo") == "update"


def test_a_loop_whose_session_was_replaced_says_how_to_go_on(sole_user):
    user = sole_user

    def tick():
        user("runs", "wait", user("loops", "trigger", "a").stdout.strip(), code=None)
        wait_until(lambda: not user("loops", "show", "a", "--format", "json").json["underWay"])
        return user("loops", "show", "a", "--format", "json").json["lastRun"]

    keys = 'cron = "@yearly"\nprompt = "hi"\nagent-name = "demo"\nsession = "s"'
    user.write("loops.toml", f"[loops.a]\n{keys}")
    user("loops", "apply", "loops.toml")
    assert user("loops", "apply", "loops.toml").stdout == "a: unchanged\n"
    user("demo", "sessions", "new", "--name", "s")
    assert "give the loop again" in tick()["message"]
    assert user("loops", "apply", "loops.toml").stdout.startswith("a: updated")
    assert tick()["outcome"] == "completed"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[loops.a\n", "line 1"),
        ("", r"\[loops.NAME\]"),
        ("[[loops]]\nname = 'a'", r"\[loops.NAME\]"),
        ("[loop.a]", "has 'loop'"),
        ("[loops.a]\n[loops.a]", "not valid TOML"),
        ("[loops.a]\nintervall = '1s'", "'a'.*did you mean 'interval'"),
        ("[loops.a]\nmax = '3x'", "max cannot be '3x'"),
        ("[loops.a]\ncwd = 3", "cwd cannot be 3"),
        ("[loops.a]\nat = '09:00'", "add the date"),
        ("[loops.a]\nfile = 'missing.md'", "cannot read"),
        ("[loops.a]\napprove-all = true\ndeny-all = true", "exclude each other"),
    ],
)
def test_a_broken_loops_file(tmp_path, text, cause):
    (path := tmp_path / "loops.toml").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_loops_file(path)
