"""Every row of the tables of options reaches every front end, with no list of its own there."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Literal, get_args, get_origin

import msgspec
import pytest

import acpq
from acpq.client.loops.options import LOOP_OPTIONS, OWN_LOOP_OPTIONS, prepare
from acpq.client.options import resolve_options
from acpq.client.runs.keys import _task
from acpq.client.runs.retry_options import options_for_retry
from acpq.config.home import Home
from acpq.config.options import RUN_OPTIONS
from acpq.config.settings import Settings
from acpq.errors import UsageError
from acpq.wire.graph import single_step
from acpq.wire.runs import RunSpec
from acpq_cli.acp_server.defaults import default_words
from acpq_cli.flags.common import OutputFlags, RunFlags
from acpq_cli.flags.loops_file import read_loops_file
from acpq_cli.parsing import app, argv
from acpq_cli.parsing.command import CliCommand
from acpq_cli.parsing.fastpath import read_plain_line

SERVERS = {"mcpServers": [{"name": "tickets", "command": "true"}]}
# What to write after a flag, where the row's type does not tell.
WRITTEN = {
    "agent": "demo",
    "fallback": "demo",
    "policy": '{"autoDeny": ["edit"]}',
    "mcp_servers": "servers.json",
    "each_key": "$.name",
}


def each(rows):
    return pytest.mark.parametrize("row", list(rows), ids=lambda row: row.name)


def stored_flags(table):
    return [row for row in table.values() if row.help and row.stored is not None]


@pytest.fixture
def link(tmp_path, monkeypatch):
    """Stands for a connection to a real cluster. Resolving options does not use the broker."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ACPQ_HOME", str(tmp_path))
    (tmp_path / "servers.json").write_text(json.dumps(SERVERS))
    return SimpleNamespace(home=Home(tmp_path), local_secret=None, notice=pytest.fail)


def sample(row):
    """A value that is not the default, as a loops file has it."""
    if row.name in WRITTEN:
        return WRITTEN[row.name]
    if get_origin(row.kind) is Literal:
        return get_args(row.kind)[-1]
    by_type = {bool: True, int: 7, float: 7.0, Sequence[str]: "a,b", Mapping[str, str]: ["a=b"]}
    return by_type.get(row.kind, "7s")


def words_for(row):
    value = sample(row)
    if value is True:
        return [row.flag]
    return [row.flag, str(value[0] if isinstance(value, list) else value).removesuffix(".0")]


def flags_of(*words):
    line = argv.parse([*words, "exec", "hi"], set)
    return CliCommand("exec").arguments(app.read_line(line.command, line.arguments))["flags"]


def keywords_of(*words):
    return flags_of(*words).options(OutputFlags(), attended=False)


def loop_in_file(link, **keys):
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    path = Path("loops.toml")
    path.write_text("\n".join(["[loops.a]", "interval = '1h'", "prompt = 'hi'", *lines]))
    return prepare(link, *read_loops_file(path)["a"]).plan


def spec_with(options):
    return RunSpec("exec", "hi", single_step("prompt"), "", options)


@each(stored_flags(RUN_OPTIONS))
def test_a_run_option_reaches_every_front_end(row, link):
    usual, keywords = resolve_options(link, {}), keywords_of(*words_for(row))
    chosen = resolve_options(link, keywords)
    assert row.read(chosen) != row.read(usual)
    assert row.write(usual, row.read(chosen)) == chosen

    quickly = read_plain_line(CliCommand("exec").parameters, words_for(row))
    assert quickly == app.read_line("exec", words_for(row))

    in_editor = default_words(flags_of(*words_for(row)), [])
    assert keywords_of(*in_editor) == keywords
    assert default_words(flags_of(*words_for(row)), words_for(row)) == []

    assert options_for_retry(link, spec_with(usual), keywords)[0] == chosen
    assert options_for_retry(link, spec_with(chosen), keywords_of())[0] == chosen

    is_other_task = _task(spec_with(chosen)) != _task(spec_with(usual))
    assert is_other_task == (row.defines_task or chosen.setup != usual.setup)

    key = f"run-{row.name}" if row.name in ("timeout", "budget") else row.flag[2:]
    assert row.read(loop_in_file(link, **{key: sample(row)}).spec.options) == row.read(chosen)


@each(stored_flags(OWN_LOOP_OPTIONS))
def test_a_loop_option_reaches_the_command_and_the_file(row, link):
    needed = {"each": "true"} if row.name in ("each_key", "max_active") else {}
    words = [*words_for(row), *(f"--{key}={value}" for key, value in needed.items())]
    line = argv.parse([*words, "loop", "--interval", "1h", "hi"], set)
    given = CliCommand("loop").arguments(app.read_line(line.command, line.arguments))
    keywords = given["loop_flags"].options(given["flags"], OutputFlags(), attended=False)
    value = row.read(prepare(link, "hi", keywords).plan)
    assert value != row.read(loop_in_file(link))
    assert value == row.read(loop_in_file(link, **needed, **{row.flag[2:]: sample(row)}))


@each(row for row in RUN_OPTIONS.values() if row.setting)
def test_a_setting_gives_the_default_and_a_keyword_wins(row, link):
    keys = dict(zip(Settings.__struct_fields__, Settings.__struct_encode_fields__, strict=True))
    usual, chosen = resolve_options(link, {}), resolve_options(link, {row.name: sample(row)})
    Path("config.json").write_bytes(msgspec.json.encode({keys[row.setting_name]: sample(row)}))
    assert resolve_options(link, {}) == chosen != usual
    assert resolve_options(link, {row.name: 0 if row.default is None else row.default}) == usual


@each(row for row in RUN_OPTIONS.values() if row.stored is None and row.name != "env")
def test_a_retry_refuses_an_option_that_it_cannot_store(row, link):
    with pytest.raises(UsageError, match=f"leave out {row.flag}"):
        options_for_retry(link, spec_with(resolve_options(link, {})), {row.name: sample(row)})


@each(row for row in LOOP_OPTIONS.values() if row.kind in (int, float) or row.is_duration)
@pytest.mark.parametrize("value", [-1, True, "many"])
def test_a_wrong_number_is_refused_by_its_flag(row, value, link):
    with pytest.raises(UsageError, match=f"{row.flag} cannot be {value!r}"):
        prepare(link, "hi", {"interval": "1h", row.name: value})


def test_the_editor_leaves_out_a_default_that_the_command_excludes():
    assert default_words(RunFlags(system_prompt="a"), ["--append-system-prompt", "b"]) == []
    assert default_words(RunFlags(pool="gpu"), ["--workspace", "docs"]) == []


def test_a_new_row_needs_no_other_change(tmp_path):
    """A copy of the package gets a switch, and a field to store it in."""
    shutil.copytree(Path(acpq.__file__).parent, tmp_path / "acpq")
    row = 'Annotated[bool | None, OptionSpec("New.", setting=True, default=False)]'
    for file, before, added in (
        ("config/options.py", "    max_steps: ", f"    novel: {row}\n"),
        ("wire/options.py", "    max_steps: ", "    novel: bool = False\n"),
    ):
        path = tmp_path / "acpq" / file
        path.write_text(path.read_text().replace(before, added + before))
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-c",
        os.devnull,
        "--noconftest",
        "--import-mode=importlib",
        "-p",
        "no:cacheprovider",
        __file__,
    ]
    ran = subprocess.run([*tests, "-k", "novel"], cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in ran.stdout, ran.stdout
