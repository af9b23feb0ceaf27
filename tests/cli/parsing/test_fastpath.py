"""The shortcut around typer must never read a line otherwise than typer does."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acpq_cli.parsing import app
from acpq_cli.parsing.command import CliCommand
from acpq_cli.parsing.fastpath import read_plain_line
from acpq_cli.parsing.parameters import Argument, Option
from acpq_cli.parsing.registry import COMMANDS

VALUES = ["x", "two words", " padded ", "3", "0.5", "-1", "json", "deny", "~/é", "-", "--", ""]


def by_typer(name, words):
    read = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CliCommand, "call", lambda _, **values: read.append(values))
        app.run_command(name, words)
    return read[0]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_parameter_is_described_by_our_own_markers(name):
    assert all(isinstance(each.role, Option | Argument) for each in CliCommand(name).parameters)


@settings(max_examples=settings().max_examples * 3 // 2)
@given(st.sampled_from(["exec", "prompt", "submit", "runs show", "runs list"]), st.data())
def test_a_line_is_read_as_typer_reads_it_or_left_to_typer(name, data):
    parameters = CliCommand(name).parameters
    options = [each for each in parameters if isinstance(each.role, Option)]
    flags = [f for o in options for f in o.role.names or ["--" + o.name.replace("_", "-")]]
    value, flag = st.sampled_from(VALUES), st.sampled_from(flags)
    piece = st.tuples(value) | st.tuples(flag) | st.tuples(flag, value)
    piece |= st.builds(lambda f, v: (f"{f}={v}",), flag, value)
    words = [word for each in data.draw(st.lists(piece, max_size=4)) for word in each]
    if (values := read_plain_line(parameters, words)) is not None:
        assert values == by_typer(name, words)


def test_an_everyday_line_takes_the_shortcut():
    words = ["-a", "codex", "--approve-all", "--format=json", "--attempts", "1", "fix", "it"]
    assert read_plain_line(CliCommand("exec").parameters, words) == by_typer("exec", words)
