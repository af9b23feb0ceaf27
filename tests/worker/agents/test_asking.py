"""How known agents are made to ask, with the scripted agent standing in for them."""

import json
import tomllib
from itertools import pairwise
from pathlib import Path

import pytest

from acpq.config.agents import AGENTS
from acpq.config.home import Home
from acpq.errors import UsageError
from acpq_worker.agents.asking import claude
from acpq_worker.agents.asking.changes import PlainLaunch
from acpq_worker.agents.asking.launch import asking_launch
from tests.worker.agents.test_agent_specs import installed

pytestmark = pytest.mark.anyio

ALL = {"permissions": "approve-all"}
POLICY = ALL | {"policy": {"autoDeny": ["delete"]}}
CLAUDE_MODES = ("--modes", "auto,default,acceptEdits,plan")


def launch(name, directory, *argv, **variables):
    variables = {"HOME": str(directory), **variables}
    plain = PlainLaunch(argv or (name,), variables, directory / "project", Home(directory / "acpq"))
    return asking_launch(AGENTS[name].asking, plain)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")


async def test_only_approve_all_leaves_an_agent_in_a_mode_that_does_not_ask(talk):
    options = installed(talk, "claude", *CLAUDE_MODES)
    for given, mode in [(ALL, "auto"), ({}, "default"), (POLICY, "default")]:
        assert (await talk.exec({"show": "mode"}, **given, **options)).text == mode
    assert (await talk.exec({"show": "mode"}, mode="plan", **options)).text == "plan"
    assert len(talk.pids()) == 2


@pytest.mark.parametrize(("given", "named"), [({}, "--approve-reads"), (POLICY, "a policy")])
async def test_a_chosen_mode_that_does_not_ask_is_refused(talk, given, named):
    options = installed(talk, "claude", *CLAUDE_MODES) | {"mode": "acceptEdits"}
    run = await talk.exec("hi", **given, **options)
    assert (run.exit_code, talk.received("session/prompt")) == (2, [])
    assert all(word in run.error for word in ("'acceptEdits'", named, "--approve-all"))
    assert (await talk.exec({"show": "mode"}, **ALL, **options)).text == "acceptEdits"


async def test_the_mode_is_set_again_for_each_turn(talk):
    options = installed(talk, "claude", "--modes", "default,acceptEdits")
    for _ in range(3):
        await talk.turn("hi", **options)
    before_prompts = [first for first, then in pairwise(talk.methods()) if then == "session/prompt"]
    assert before_prompts == ["session/set_mode"] * 3


async def test_an_agent_behind_a_wrapper_is_started_again_to_ask(talk):
    talk.agent_options = ("--name", "pi-acp")
    show = {"env": "PI_ACP_PI_COMMAND"}
    assert "pi_wrapper" not in (await talk.turn(show, **ALL)).text
    assert (await talk.turn(show)).text.endswith("pi_wrapper.sh")
    assert (await talk.exec(show)).text.endswith("pi_wrapper.sh")
    assert "pi_wrapper" not in (await talk.turn(show, **ALL)).text


async def test_an_opencode_without_the_plugin_gets_no_prompt(talk):
    run = await talk.exec("hi", **installed(talk, "opencode"))
    assert (run.exit_code, talk.received("session/prompt")) == (2, [])
    assert "did not load acpq's plugin" in run.error


async def test_codex_gets_no_prompt_while_it_can_see_a_rule_that_allows(talk):
    own = talk.user.cwd.parent / "codex"
    options = installed(talk, "codex", "--modes", "read-only", CODEX_HOME=str(own))
    write(own / "rules/a.rules", 'prefix_rule(["rm"], decision = "forbidden")\n')
    assert (await talk.exec("hi", sandbox="off", **options)).ok
    for folder, sandbox in [(own, "off"), (talk.user.cwd / ".codex", "auto")]:
        write(folder / "rules/b.rules", 'prefix_rule(["git"])\n')
        run = await talk.exec("hi", sandbox=sandbox, **options)
        assert (run.exit_code, f"{folder}/rules/b.rules" in run.error) == (2, True)
    assert len(talk.received("session/prompt")) == 1
    assert (await talk.exec("hi", **ALL, **options)).ok


async def test_an_agent_that_is_started_again_to_ask_keeps_its_sandbox(talk):
    talk.agent_options = ("--name", "pi-acp")
    await talk.exec({"append": "made.txt", "content": "x"}, permissions="deny-all")
    assert talk.received("session/prompt")
    assert not (talk.user.cwd / "made.txt").exists()


def test_a_command_that_starts_with_env_cannot_drop_the_variables(tmp_path):
    own = 'CODEX_CONFIG={"model": "m", "web_search": "live"}'
    ours = 'CODEX_CONFIG={"model": "m", "web_search": "disabled"}'
    assert launch("codex", tmp_path, "env", "-u", "A", own, "c")[0][3:] == (own, ours, "c")
    argv = launch("pi", tmp_path, "/usr/bin/env", "-i", "A=1", "pi-acp").argv
    assert argv[3].startswith("PI_ACP_PI_COMMAND=")
    # What came from the environment may hold a key, and stays off the command line.
    argv, variables, _ = launch("codex", tmp_path, "env", "A=1", "c", CODEX_CONFIG='{"key": "k"}')
    assert (argv, json.loads(variables["CODEX_CONFIG"])["key"]) == (("env", "A=1", "c"), "k")


def test_claude_keeps_the_denials_of_user_settings_that_it_does_not_load(tmp_path):
    settings, variables = tmp_path / ".claude/settings.json", {"HOME": str(tmp_path)}
    write(settings, '{"permissions": {"deny": ["Bash(rm *)", "Read(/key)", "Read(//etc/**)"]}}')
    for must_ask in (True, False):
        options = claude.session_options(AGENTS["claude"], variables, must_ask=must_ask)
        rules = options["settings"]["permissions"]
        assert rules["deny"] == ["Bash(rm *)", f"Read(/{tmp_path}/.claude/key)", "Read(//etc/**)"]
        assert ("Bash" in rules.get("ask", ())) == must_ask
    write(settings, '{"permissions": ')
    with pytest.raises(UsageError, match=r"settings\.json are not JSON"):
        claude.session_options(AGENTS["claude"], variables, must_ask=True)


def test_geminis_policy_has_the_users_rules_in_order_and_allows_nothing(tmp_path):
    own = '[[rule]]\ntoolName = "{}"\ndecision = "{}"\npriority = {}\n'.format
    write(tmp_path / ".gemini/policies/a.toml", own("replace", "deny", 5) + own("glob", "deny", 9))
    write(tmp_path / ".gemini/policies/b.toml", own("write_file", "allow", 900))
    settings = '{"tools": {"exclude": ["web_fetch"], /* a */ "allowed": ["ShellTool(git)"]}} // b'
    write(tmp_path / "project/.gemini/settings.json", settings)
    argv = launch("gemini", tmp_path).argv
    *rules, rest, _ = tomllib.loads(Path(argv[1].removeprefix("--admin-policy=")).read_text())[
        "rule"
    ]
    assert [(rule["toolName"], rule.get("commandPrefix"), rule["decision"]) for rule in rules] == [
        ("write_file", None, "ask_user"),
        ("web_fetch", None, "deny"),
        ("run_shell_command", "git", "ask_user"),
        ("run_shell_command", None, "deny"),
        ("replace", None, "deny"),
    ]
    assert (rest["decision"], argv[-1]) == ("ask_user", f"--policy={tmp_path}/.gemini/policies")
