"""What all commands have in common. Each test goes over the registry, so none can miss it."""

import json

import pytest

from acpq_cli.parsing import app
from acpq_cli.parsing.command import CliCommand
from acpq_cli.parsing.overview import TOPICS, group_help, overview
from acpq_cli.parsing.registry import COMMANDS, GROUPS, VERBS

# These serve a protocol, run until they are stopped, or print a shell script.
PRINT_NO_DATA = {"acp", "coordinator", "worker", "completion"}


def flags_of(command):
    return {flag: each for each in app.parameters_of(command) for flag in each.opts}


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - PRINT_NO_DATA))
def test_json_is_short_for_format_json(command):
    assert flags_of(command)["--format"].shell_complete(None, "json")
    assert flags_of(command)["--json"].is_flag
    built = CliCommand(command)
    defaults = {each.name: each.default for each in built.parameters}
    short, long = defaults | {"json": True}, defaults | {"format": "json"}
    assert built.arguments(short) == built.arguments(long)


def test_json_changes_what_is_printed(user):
    assert "version" in json.loads(user("--json", "version").stdout)
    assert "demo" in [agent["name"] for agent in json.loads(user("agents", "--json").stdout)]
    frames = user("--agent", user.agent(), "exec", "--json", "--json-strict", "hi").stdout
    assert json.loads(frames.splitlines()[-1])["result"]["stopReason"] == "end_turn"


@pytest.mark.parametrize("words", [["runs", "show"], ["runs", "shwo"], ["logs", "--nothing"]])
def test_a_usage_error_is_json_too(user, words):
    assert json.loads(user("--json", *words, code=2).stdout)["error"]["data"]["acpxCode"] == "USAGE"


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
