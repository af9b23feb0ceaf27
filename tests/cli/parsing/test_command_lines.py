"""Reading a command line, and the help."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpq.errors import UsageError
from acpq_cli.parsing import app
from acpq_cli.parsing.argv import parse, switches_for
from acpq_cli.parsing.registry import COMMANDS, GROUPS, VERBS


def line(*argv):
    return parse(list(argv), lambda: {"codex", "demo"})


@pytest.mark.parametrize(
    ("argv", "command", "arguments"),
    [
        ([], "", []),
        (["--version"], "version", []),
        (["runs"], "runs list", []),
        (["runs", "-h"], "runs", ["-h"]),
        (["codex", "exec", "hi"], "exec", ["--agent-name", "codex", "hi"]),
        (["codex", "hi"], "prompt", ["--agent-name", "codex", "hi"]),
        (["fix the test"], "prompt", ["fix the test"]),
        (["--max", "3", "fix it"], "loop", ["--max", "3", "fix it"]),
        (["--detach", "fix it"], "loop", ["--detach", "fix it"]),
        (["--", "down"], "prompt", ["--", "down"]),
        (["exec", "down"], "exec", ["down"]),
        (["--key", "down", "exec", "hi"], "exec", ["--key", "down", "hi"]),
        (["-ademo", "exec", "hi"], "exec", ["-ademo", "hi"]),
    ],
)
def test_the_command_is_found(argv, command, arguments):
    assert line(*argv) == (command, arguments)


@pytest.mark.parametrize(
    ("argv", "complaint"),
    [
        (["sumbit", "flow.py"], "did you mean 'submit'"),
        (["codx", "hi"], "did you mean 'codex'"),
        (["runs", "shwo"], "did you mean 'show'"),
        (["codex", "-a", "demo", "hi"], "keep one"),
    ],
)
def test_a_bare_word_is_no_prompt(argv, complaint):
    with pytest.raises(UsageError, match=complaint):
        line(*argv)


values = st.sampled_from(sorted(VERBS)) | st.text().filter(lambda text: not text.startswith("-"))
flags = st.one_of(
    st.tuples(st.sampled_from(sorted(switches_for([])))),
    st.tuples(st.just("--key"), values),
    st.tuples(values.map("--key={}".format)),
)


@given(st.sampled_from(sorted(COMMANDS)), st.lists(flags, max_size=5), st.data())
def test_flags_may_stand_anywhere(command, chosen, data):
    cut = data.draw(st.integers(0, len(chosen)))
    before, after = (
        [word for flag in part for word in flag] for part in (chosen[:cut], chosen[cut:])
    )
    assert line(*before, *command.split(), *after) == (command, before + after)


@given(st.lists(values | st.sampled_from(["--", "-", "-a", "--agent", "demo", "-h", "--x="])))
def test_any_line_is_read_or_refused(argv):
    try:
        command, _ = line(*argv)
    except UsageError as error:
        assert "\n" not in str(error)  # noqa: PT017
    else:
        assert command in {"", *COMMANDS, *GROUPS}


def test_the_switches_are_those_of_the_commands():
    options = [
        p for name in COMMANDS for p in app.parameters_of(name) if p.param_type_name == "option"
    ]
    switches = {flag for p in options if p.is_flag or p.count for flag in p.opts + p.secondary_opts}
    switches.remove("--repo")  # It is one under `config` only, and otherwise takes a URL.
    assert switches | {"-h", "--help", "-V", "--version"} == switches_for(["loop"])


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command, capsys):
    assert app.run_command(command, ["--help"]) == 0
    assert "acpq " in capsys.readouterr().out.partition("Example")[2]
