"""What is typed in an editor, or given as a prompt's file."""

import json
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from acpq.errors import UsageError
from acpq_cli.acp_server import menu
from acpq_cli.acp_server.grammar import Invocation, Objective, read_prompt, split_words
from acpq_cli.flags.common import ScopeFlags
from acpq_cli.flags.prompts import PromptSource
from tests.rig.fuzz_inputs import spliced

PIECES = (" ", " ", "\n", "'", '"', "=", "a.b", "--run", "<user>", "</user>", "\u00a0", "\x1c", "İ")


@given(st.sampled_from(["", "/", "<user>"]), st.sampled_from(["", *menu.VERBS]), spliced(*PIECES))
def test_a_line_is_a_known_command_or_an_objective_in_the_users_own_words(start, verb, rest):
    match read_prompt(text := start + verb + rest):
        case Invocation(words):
            assert words[0] in (*menu.VERBS, *menu.COMMANDS)
        case Objective(objective):
            assert objective
            assert objective in text


@given(spliced(*PIECES))
def test_splitting_loses_nothing_but_quotes_and_spaces(text):
    def letters(words):
        return [letter for letter in words if letter not in "'\"" and not letter.isspace()]

    assert letters("".join(split_words(text))) == letters(text)


@given(
    text=spliced("[", "]", '{"type": "text", "text": "a"}', '{"type": "image"', ",", "}", "\\ud83d")
)
def test_a_prompts_file_is_text_or_blocks_or_is_refused(folder, text):
    (folder / "prompt").write_text(text)
    with suppress(UsageError):
        prompt = PromptSource(file="prompt").read(ScopeFlags(cwd=folder))
        assert prompt == (text.strip() if isinstance(prompt, str) else json.loads(text))
