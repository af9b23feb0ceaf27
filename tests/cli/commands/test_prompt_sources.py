"""Prompts from words, files and stdin."""

import io
import json

import pytest

from acpq.errors import UsageError
from acpq_cli.flags.common import OutputFlags, RunFlags, ScopeFlags
from acpq_cli.flags.prompts import PromptSource
from tests.rig.user import script

IMAGE = {"type": "image", "data": "aGVsbG8=", "mimeType": "image/png"}


def text(words):
    return {"type": "text", "text": words}


def as_windows_saves(content):
    return b"\xef\xbb\xbf" + content.replace("\n", "\r\n").encode()


@pytest.fixture(params=["file", "stdin"])
def read(request, tmp_path, monkeypatch):
    def read(content, *words):
        (tmp_path / "my prompt é.md").write_bytes(content)
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        file = "my prompt é.md" if request.param == "file" else "-"
        return PromptSource(list(words), file).read(ScopeFlags(cwd=tmp_path))

    return read


@pytest.mark.parametrize("save", [str.encode, as_windows_saves])
@pytest.mark.parametrize(
    ("content", "words", "prompt"),
    [
        ("\nune\nidée\n", (), "une\nidée"),
        ("the diff\n", ("review", "it"), [text("the diff"), text("review it")]),
        (json.dumps([IMAGE], indent=2), ("what?",), [IMAGE, text("what?")]),
        ("[1, 2]", (), "[1, 2]"),
        ("[x] done", (), "[x] done"),
        ('[{"id": 1}]', (), '[{"id": 1}]'),
        ('[{"type": "PushEvent"}]', (), '[{"type": "PushEvent"}]'),
    ],
)
def test_content_is_text_unless_it_is_a_list_of_blocks(read, save, content, words, prompt):
    assert read(save(content), *words) == prompt


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b" \n", "is empty"),
        (b"caf\xe9", "not UTF-8 at byte 3"),
        (b'[{"type": "text", "text": "a"}, {"type": "image"}]', "block 2, of type image, needs"),
        (b'[{"type": "text", "text": "a"}, {"type": "imag"}]', "block 2 needs a type"),
        (b'[{"type": "text", "text": "a"}, "b"]', "block 2 needs a type"),
        (b'[{"type": "text", "text": "a"},\n]', "not valid JSON.* line 2"),
    ],
)
def test_a_bad_prompt_is_refused_with_the_place(read, content, said):
    with pytest.raises(UsageError, match=said):
        read(content)


def test_policy_and_mcp_files_read_the_same_however_they_were_saved(tmp_path):
    policy, servers = {"autoDeny": ["édit"]}, [{"name": "a", "command": "b"}]
    for name, content in (("a policy", policy), ("an mcp", {"mcpServers": servers})):
        (tmp_path / name).write_bytes(as_windows_saves(json.dumps(content, indent=2)))
    options = RunFlags(cwd=tmp_path, policy="a policy", mcp_config="an mcp").options(OutputFlags())
    assert (options["policy"], options["mcp_servers"]) == (policy, servers)
    (tmp_path / "a policy").write_text('{"autoDeny": [],\n}')
    with pytest.raises(UsageError, match=r"a policy is not valid JSON.* line 2"):
        RunFlags(cwd=tmp_path, policy="a policy").options(OutputFlags())


def test_piped_blocks_reach_an_agent_that_takes_them(user):
    blocks = json.dumps([IMAGE, text(script({"show": "blocks"}))])
    taken = user("--agent", user.agent(), "exec", "--format", "quiet", stdin=blocks).json
    assert [block["type"] for block in taken] == ["image", "text"]
    blind = user.agent("--prompt-capabilities", "")
    assert "takes no image" in user("--agent", blind, "exec", stdin=blocks, code=2).error
    assert len(user.agent_events("turn_start")) == 1
