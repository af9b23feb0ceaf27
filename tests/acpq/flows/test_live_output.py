"""A command's output in its step's log."""

import random

import pytest

from acpq.flows import live_output
from acpq.flows.live_output import OutputAllowance, OutputSampler, SecretFilter
from acpq.flows.shell import Command, run_command

SECRET = "sk-sk-1234567"
# It prints a secret in two pieces, waits, and then floods.
SCRIPT = """
printf 'key sk-sk'; sleep 0.2; printf '%s\\n' -1234567; echo warned >&2
while [ ! -e go ]; do sleep 0.02; done
yes | head -c 2000000; echo the end; echo "$API_TOKEN" >&2; exit 3
"""


async def check_shown_live(author, handle):
    """The run's only printing step runs SCRIPT, with SECRET as API_TOKEN."""
    log = ""
    async for event in handle.events():
        log += event.data["text"] if event.type == "log" else ""
        if "warned" in log and "key [redacted]" in log.replace("warned\n", ""):
            author.touch("go")
    run = await handle.result()
    assert run.failure.code == "command"
    assert "characters left out]" in log
    assert "y\nthe end\n" in log
    assert len(log) < 100_000
    assert "hushed" not in log
    assert "sk-sk" not in f"{log}{run.failure.message.rpartition('exited')[2]}{run.failure.detail}"


@pytest.mark.anyio
async def test_output_is_shown_live_bounded_and_without_secrets(author):
    body = f"""
        @flow.shell
        def build(ctx):
            ctx.shell(["echo", "hushed"])
            return ["sh", "-c", {SCRIPT!r}]
    """
    await check_shown_live(
        author, await author.start(body, env=author.user.env | {"API_TOKEN": SECRET})
    )


def test_a_silent_command_writes_nothing_and_a_commands_own_secret_is_hidden(capsys):
    run_command(Command(["true"], log=True), check=True)
    assert capsys.readouterr() == ("", "")
    result = run_command(
        Command(["printenv", "A_KEY"], env={"A_KEY": SECRET}, log=True), check=True
    )
    assert (result.stdout, capsys.readouterr().err) == (f"{SECRET}\n", "[redacted]\n")


def test_a_secret_is_hidden_wherever_the_text_is_cut():
    chance = random.Random(1)
    for _ in range(500):
        text = "".join(chance.choices([SECRET, "sk-", "s", "\n", "é", SECRET[:-1]], k=8))
        secrets, cuts = SecretFilter({"TOKEN": SECRET}), sorted(chance.sample(range(100), 20))
        pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        shown = "".join(map(secrets.feed, pieces)) + secrets.feed("", is_last=True)
        assert shown == text.replace(SECRET, "[redacted]")


def test_a_flood_stays_live_and_a_steps_commands_share_one_bound(monkeypatch):
    monkeypatch.setattr(live_output, "_SAMPLE_SECONDS", 0)
    allowance = OutputAllowance()
    sampler = OutputSampler(allowance)
    shown = [sampler.feed("x" * 70_000 + str(number)) for number in range(400)]
    assert shown[100].endswith("x100")
    assert shown[-1] == ""
    shown.append(sampler.feed("the end", is_last=True))
    assert shown[-1].endswith("the end")
    shown += [OutputSampler(allowance).feed("y" * 70_000, is_last=True) for _ in range(400)]
    assert len("".join(shown)) < 1_010_000
    assert "".join(shown).count("later commands is left out") == 1


@pytest.mark.anyio
async def test_a_shell_nodes_result_has_no_key(author):
    body = """
        @flow.shell
        def build(ctx):
            return ["printenv", "API_TOKEN", "KEY_STYLE"]
    """
    env = author.user.env | {"API_TOKEN": SECRET, "KEY_STYLE": "ordinary"}
    run = await (await author.start(body, env=env)).result()
    result = run.outputs["build"]
    assert result["stdout"] == result["combinedOutput"] == "[redacted]\nordinary\n"
