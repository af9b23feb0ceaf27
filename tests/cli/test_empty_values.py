"""An empty value, as from an unset shell variable, never means "all", "no limit" or "here"."""

import inspect
from typing import Literal, get_args, get_origin

import pytest

from acpq.errors import UsageError
from acpq_cli.parsing import app
from acpq_cli.parsing.argv import parse
from acpq_cli.parsing.command import CliCommand
from acpq_cli.parsing.registry import COMMANDS

MEANINGFUL = {"--allowed-tools", "--append-system-prompt", "--cursor", "-m", "--until"}


def needed_by(command):
    words = []
    for each in CliCommand(command).parameters:
        if each.default is inspect.Parameter.empty:
            words += getattr(each.role, "names", ())[:1]
            words.append(get_args(each.kind)[0] if get_origin(each.kind) is Literal else "1")
    return words


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_refuses_it(command):
    built, needed = app.command_of(command), needed_by(command)
    built.make_context(command, list(needed))
    for option in built.params:
        flag = option.opts[0]
        if option.param_type_name == "option" and not option.is_flag and flag not in MEANINGFUL:
            with pytest.raises((UsageError, app.ClickException)):
                built.make_context(command, [*needed, flag, ""])


@pytest.mark.parametrize(
    ("command", "words", "name"),
    [
        ("runs wait", ["k3f9", "--timeout", ""], "--timeout"),
        ("worktree clean", ["--all", "--force", "--cwd="], "--cwd"),
        ("runs apply", ["k3f9", "--item", "1", "--item", ""], "--item"),
        ("control respond", ["k3f9", "", "yes"], "QUESTION"),
        ("cluster init", [""], "DIR"),
    ],
)
def test_the_error_names_it(command, words, name):
    with pytest.raises(UsageError, match=f"{name} cannot be ''"):
        app.read_line(command, words)


def test_it_stays_where_it_has_a_meaning():
    read = app.read_line("loop", ["--until", "", "--allowed-tools", "", "fix", ""])
    assert (read["until"], read["allowed_tools"], read["words"]) == ("", "", ["fix", ""])
    assert app.read_line("set", ["effort", ""])["value"] == ""


@pytest.mark.parametrize("rest", [["cancel"], ["exec", "hi"], ["--interval", "5m", "fix it"]])
def test_an_empty_agent_does_not_make_a_prompt_of_the_rest(rest):
    with pytest.raises(UsageError, match="first word is empty"):
        parse(["", *rest], lambda: {"demo"})


@pytest.mark.parametrize("agent", [["demo"], ["-a", "demo"]])
def test_an_empty_word_does_not_make_a_prompt_of_the_verb(agent):
    with pytest.raises(UsageError, match="before 'cancel' is empty"):
        parse([*agent, "", "cancel"], lambda: {"demo"})
