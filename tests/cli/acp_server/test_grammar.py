"""What a prompt means."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpq.errors import UsageError
from acpq_cli.acp_server import menu
from acpq_cli.acp_server.defaults import default_words
from acpq_cli.acp_server.grammar import (
    Help,
    Invocation,
    Objective,
    Unclear,
    attachments,
    read_prompt,
    split_words,
    unwrap,
)
from acpq_cli.acp_server.paths import map_paths
from acpq_cli.flags.common import RunFlags

TAGS = st.sampled_from(["user_message", "user", "MESSAGE", "Query", "prompt"])
PROSE = st.lists(st.text("aé'-").map(lambda rest: f"a{rest}"))


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        (" \n", Help()),
        ("<user> </user>", Help()),
        ("/list --json", Invocation(["list", "--json"], is_bare=False)),
        ('<Query id="1">\nlist\n</query>', Invocation(["list"], is_bare=True)),
        ("run autofix run it", Invocation(["run", "autofix", "run", "it"], is_bare=True)),
        ("emit --run k3 a.b", Invocation(["emit", "--run", "k3", "a.b"], is_bare=True)),
        ("List all bugs", Objective("List all bugs")),
        ("submit the form's data", Objective("submit the form's data")),
        ("/etc/hosts is wrong", Objective("/etc/hosts is wrong")),
        ("<b>list</b>", Objective("<b>list</b>")),
        ("<user>list</query>", Objective("<user>list</query>")),
    ],
)
def test_readings(text, reading):
    assert (type(read_prompt(text)), read_prompt(text)) == (type(reading), reading)


@pytest.mark.parametrize(
    ("text", "said"),
    [("/lsit", "did you mean 'list'"), ("/Run x", "no /Run"), ("emit a warning", "needs an event")],
)
def test_what_is_unclear_gets_both_readings(text, said):
    assert isinstance(reading := read_prompt(text), Unclear)
    assert said in reading.message
    assert "/run autocode" in reading.message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('a"b c"d "" e', ["ab cd", "", "e"]),
        ('say "to the end', ["say", "to the end"]),
        (r"a\ b", ["a\\", "b"]),
        ("guide 'don't stop' now", ["guide", "don't stop", "now"]),
        ("""--input-json='{"a": 1}'""", ['--input-json={"a": 1}']),
        ("the '90s", ["the", "'90s"]),
    ],
)
def test_quotes(text, words):
    assert split_words(text) == words


@given(st.lists(st.text(st.characters(exclude_characters='"'))), st.sampled_from(" \t\n"))
def test_quoted_words_come_back_whole(words, gap):
    assert split_words(gap.join(f'"{word}"' for word in words)) == words


@given(PROSE)
def test_apostrophes_stay(words):
    assert split_words(" ".join(words)) == words


@given(TAGS, TAGS, st.text())
def test_one_wrapper_goes(outer, inner, text):
    wrapped = f"<{inner}>{text}</{inner}>"
    assert unwrap(f" <{outer} a='b'>{wrapped}</{outer.lower()}>\n") == wrapped


@given(st.text(st.characters(exclude_characters="/")), st.sampled_from(["/", *menu.VERBS]))
def test_neither_a_slash_nor_a_verb_ever_starts_an_objective(rest, start):
    assert not isinstance(read_prompt(f"{start}{' ' * (start != '/')}{rest}"), Objective)


def test_attachments_become_text():
    link = {"type": "resource_link", "uri": "file:///a%20b/c.py", "name": "c.py"}
    embedded = {"type": "resource", "resource": {"uri": "file:///d.md", "text": "```x```"}}
    assert attachments([link, embedded]) == (
        "Attached: /a b/c.py\n\nAttached: /d.md\n````\n```x```\n````"
    )
    with pytest.raises(UsageError, match="this image"):
        attachments([{"type": "image", "data": "", "mimeType": "image/png"}])


def test_a_commands_own_flags_win_over_the_servers():
    flags = RunFlags(agent_name="demo", approve_all=True, fs=False, config_option=["a=1", "b=2"])
    rest = ["--config-option=a=1", "--config-option=b=2", "--no-fs"]
    assert default_words(flags, ["--", "-b"]) == ["--agent-name=demo", "--approve-all", *rest]
    assert default_words(flags, ["-b", "pi", "--deny-all"]) == rest


def test_paths_are_mapped_whole_and_never_in_a_files_content():
    note = {"uri": "file:///my%20app/a", "text": "/my app/a"}
    texts = ["see /my app.", "/my app/a", "/my apple", "/my app.old", "/x/my app", note]
    assert map_paths(texts, "/my app", "/w é") == [
        *("see /w é.", "/w é/a", "/my apple", "/my app.old", "/x/my app"),
        {"uri": "file:///w%20%C3%A9/a", "text": "/my app/a"},
    ]
