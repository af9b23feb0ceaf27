"""What all commands have in common. Each test goes over the registry, so none can miss it."""

import inspect
import json
from dataclasses import is_dataclass

import pytest

from acpq_cli.flags.selection import ListFlags, StatusListFlags
from acpq_cli.parsing import app
from acpq_cli.parsing.command import CliCommand
from acpq_cli.parsing.overview import TOPICS, group_help, overview
from acpq_cli.parsing.registry import COMMANDS, GROUPS, VERBS

# These serve a protocol, run until they are stopped, or print a shell script.
PRINT_NO_DATA = {"acp", "coordinator", "worker", "completion"}
LISTS = [name for name in COMMANDS if name.split()[-1] == "list"] + ["agents"]
LISTS_WITHOUT_STATUS = {"list", "chain list", "memory list", "approvals list"}
# A command that takes one of these older spellings must take the usual one as the same flag.
USUAL_SPELLINGS = {"--tail": "--limit", "--lines": "--limit", "--max-age": "--older-than"}


def flags_of(command):
    return {flag: each for each in app.parameters_of(command) for flag in each.opts}


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - PRINT_NO_DATA))
def test_json_is_short_for_format_json(command):
    assert flags_of(command)["--format"].shell_complete(None, "json")
    assert flags_of(command)["--json"].is_flag
    built = CliCommand(command)
    defaults = {each.name: each.default for each in built.parameters}
    short, long = defaults | {"json": True}, defaults | {"format": "json"}
    assert fields_of(built.arguments(short)) == fields_of(built.arguments(long))


def fields_of(arguments):
    """The large groups of flags have no `==`."""
    return {name: vars(each) if is_dataclass(each) else each for name, each in arguments.items()}


def test_json_changes_what_is_printed(user):
    assert "version" in json.loads(user("--json", "version").stdout)
    assert "demo" in [agent["name"] for agent in json.loads(user("agents", "--json").stdout)]
    frames = user("--agent", user.agent(), "exec", "--json", "--json-strict", "hi").stdout
    assert json.loads(frames.splitlines()[-1])["result"]["stopReason"] == "end_turn"


@pytest.mark.parametrize("words", [["runs", "show"], ["runs", "shwo"], ["logs", "--nothing"]])
def test_a_usage_error_is_json_too(user, words):
    assert json.loads(user("--json", *words, code=2).stdout)["error"]["data"]["acpxCode"] == "USAGE"


@pytest.mark.parametrize("command", LISTS)
def test_a_list_takes_the_shared_filters(command):
    parameters = inspect.signature(CliCommand(command).function).parameters
    wanted = ListFlags if command in LISTS_WITHOUT_STATUS else StatusListFlags
    assert parameters["filters"].annotation is wanted


@pytest.mark.parametrize("command", COMMANDS)
def test_a_limit_and_an_age_are_spelled_alike(command):
    flags = flags_of(command)
    for older in USUAL_SPELLINGS.keys() & flags:
        assert flags[older] is flags[USUAL_SPELLINGS[older]]
    if "--limit" in flags:
        assert flags["--limit"].help.endswith("; 0 is all.")


@pytest.mark.parametrize(
    ("command", "name", "status", "other_status"),
    [
        ("runs list", "SECOND one", "completed", "failed"),
        ("sessions list", "SECOND", "warm,idle", "closed"),
        ("loops list", "SECOND-listed", "active", "paused"),
        ("memory list", "SECOND", None, None),
        ("agents", "DEMO", "installed", "missing"),
        ("list", "AUTOCODE", None, None),
    ],
)
def test_the_filters_select_entries(user, command, name, status, other_status):
    agent = ("--agent", user.agent())
    own = {"runs list": ("--cwd", "."), "sessions list": agent}.get(command, ())
    for word in ("first", "second"):
        if command == "runs list":
            user(*agent, "exec", f"{word} one")
        elif command == "sessions list":
            user(*agent, "sessions", "new", "--name", word)
        elif command == "loops list":
            user(*agent, "--cron", "@yearly", "--detach", "--name", f"{word}-listed", "hi")
        elif command == "memory list":
            user("memory", "add", "learning", word)

    def listed(*flags):
        return json.loads(user(*command.split(), *own, "--json", *flags).stdout)

    assert len(listed("--limit", "0")) > 1
    assert len(listed("--limit", "1")) == 1
    assert len(listed("--name", name, *(("--status", status) if status else ()))) == 1
    if status:
        assert listed("--name", name, "--status", other_status) == []
    if command == "loops list":
        for word in ("first", "second"):
            user("loops", "remove", f"{word}-listed")


@pytest.mark.parametrize("command", sorted(set(LISTS) - LISTS_WITHOUT_STATUS))
def test_an_unknown_status_is_refused(user, command):
    assert "--status cannot be 'nope'" in user(*command.split(), "--status", "nope", code=2).stderr


def test_the_overview_has_each_verb_once_and_fits_two_screens():
    listed = [verb for topic in TOPICS.values() for verbs in topic for verb in verbs.split(", ")]
    assert sorted(listed) == sorted(VERBS)
    assert len(lines := overview().splitlines()) <= 48
    assert max(map(len, lines)) < 80


@pytest.mark.parametrize("group", sorted({name.split()[0] for name in COMMANDS if " " in name}))
def test_a_group_lists_its_commands(group):
    text = group_help(group)
    names = [name.split()[1] for name in COMMANDS if name.startswith(f"{group} ")]
    assert GROUPS[group] in (None, *names)
    assert all(f"\n  {name} " in text for name in names)
    assert f"Example: acpq {group} " in text
    assert max(map(len, text.splitlines())) < 80


def test_cancelling_a_run_prints_each_format(user):
    run = user("--agent", user.agent(), "exec", "--no-wait", "hi").stdout.strip()
    user("runs", "wait", run)
    assert user("runs", "cancel", run).stdout == f"{run} had already ended: completed\n"
    assert user("runs", "cancel", run, "--format", "quiet").stdout == f"{run}\n"
    assert json.loads(user("runs", "cancel", run, "--json").stdout)["runId"] == run
