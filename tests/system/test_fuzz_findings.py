"""What fuzzing has found. Each of these once ended in a traceback."""

import pytest

from acpq.acp.content import prompt_text
from acpq.config.home import Home
from acpq.errors import UsageError
from acpq.flows.paths import follow
from acpq.presets.loading.builder import load
from acpq.presets.loading.sources import change_override, parse_assignment
from acpq.rules import schedules
from acpq.util.tomltext import from_toml
from acpq_cli.flags.common import OutputFlags, RunFlags, ScopeFlags
from acpq_cli.flags.prompts import PromptSource


@pytest.mark.parametrize("number", ["9" * 5000, "0x" + "f" * 5000], ids=["decimal", "hex"])
def test_a_number_too_long_to_print_is_no_toml(number):
    with pytest.raises(UsageError, match="it is not valid TOML"):
        from_toml(f"max = {number}", "it")


def test_a_setting_that_is_not_utf_8_is_refused():
    with pytest.raises(UsageError, match="name is not UTF-8"):
        parse_assignment("name=\udce9")


def test_an_override_whose_table_is_a_value_stays_as_it_is(tmp_path):
    (path := tmp_path / "override.toml").write_text("review = true\n")
    with pytest.raises(UsageError, match=r"write \[review\]"):
        change_override(path, "review.enabled", True)
    assert path.read_text() == "review = true\n"


def test_half_a_character_in_an_mcp_file_is_refused(tmp_path):
    (path := tmp_path / "mcp.json").write_text('{"mcpServers": [{"name": "a", "type": "\\ud83d"}]}')
    with pytest.raises(UsageError, match=r"mcp\.json is not valid"):
        RunFlags(mcp_config=path).options(OutputFlags())


@pytest.mark.parametrize(
    ("line", "refusal"),
    [
        (f'event_loop.prompt_file = "{"x" * 300}"', "names the missing file"),
        ('handoff."/a{99999999999}/" = ["a"]', "is no regular expression"),
    ],
    ids=["long name", "repetition"],
)
def test_a_preset_past_the_system_s_limits_is_refused(folder, line, refusal):
    (folder / "p.toml").write_text(f'{line}\n[[role]]\nid = "a"\nemits = ["task.complete"]')
    with pytest.raises(UsageError, match=refusal):
        load("p.toml", Home(folder / "home"), folder)


def test_a_path_with_a_null_is_refused():
    with pytest.raises(UsageError, match="null byte"):
        PromptSource(file="\0").read(ScopeFlags())


def test_a_link_with_a_field_named_text_is_still_a_link():
    assert prompt_text([{"type": "resource_link", "text": -1}]) == "[resource_link]"


def test_an_index_of_any_length_is_just_missing():
    with pytest.raises(LookupError, match="nothing at"):
        follow("$." + "9" * 5000, [1])


def test_a_time_in_the_year_one_is_refused():
    with pytest.raises(UsageError, match="--at cannot be"):
        schedules.parse_at("0001-01-01", "Australia/Lord_Howe", 0)


def test_a_file_may_be_named_like_the_home_of_nobody(tmp_path):
    (tmp_path / "~draft.md").write_text("hi")
    assert PromptSource(file="~draft.md").read(ScopeFlags(cwd=tmp_path)) == "hi"
