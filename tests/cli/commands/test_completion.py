"""Completion: what is offered, and that each shell takes it."""

import os
import pty
import select
import shlex
import subprocess
import time

import pytest

from acpq_cli.commands.completion import candidates
from acpq_cli.parsing.app import parameters_of
from acpq_cli.parsing.argv import switches_for
from acpq_cli.parsing.registry import COMMANDS
from tests.rig.shells import shell
from tests.rig.tools import ToolMissing
from tests.rig.user import ACPQ
from tests.rig.waiting import PATIENCE_SECONDS

NAME = "my notes: é"
# What is typed before the tab key, and the last word that it should give.
LINES = {
    "acpq --ttl 5 demo sessions ens": "ensure",
    "acpq exec --format=js": "--format=json",
    "acpq demo -s m": NAME,
    "acpq exec -f prom": "prompt.md",
}
START = {
    "bash": (["--norc", "-i"], 'eval "$(acpq completion bash)"'),
    "zsh": (
        ["-f", "+Z", "-i"],
        "module_path+=($ZSH_MODULES); setopt zle; bindkey -e; autoload compinit; compinit -uD; "
        'eval "$(acpq completion zsh)"',
    ),
}


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("se", ["sessions", "set", "set-mode"]),
        ("--approve-all cla", ["claude"]),
        ("codex cla", []),
        ("--model sessions codex sessions --format json e", ["ensure", "export"]),
        ("sessions prune --o", ["--older-than"]),
        ("runs --stat", ["--status"]),
        ("codex --no-w", ["--no-wait"]),
        ("--non-interactive-permissions ", ["deny", "fail", "wait"]),
        ("exec -a gem", ["gemini"]),
        ("completion ", ["bash", "fish", "zsh"]),
        ("runs show ", []),
        ("exec -- --app", []),
    ],
)
def test_what_is_offered(line, offered, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"ACPQ_HOME": str(tmp_path), "HOME": str(tmp_path)})
    *before, start = line.split(" ")
    assert list(candidates(before, start)) == offered
    assert not (tmp_path / "local/cluster.json").exists()


def test_every_switch_is_known_to_take_no_value():
    switches = {
        name
        for command in COMMANDS
        for parameter in parameters_of(command)
        if getattr(parameter, "is_flag", False)
        for name in (*parameter.opts, *parameter.secondary_opts)
    }
    # Under `config` it is a switch, and elsewhere it takes a URL.
    assert switches - switches_for(["loop"]) <= {"--repo"}


@pytest.mark.anyio
@pytest.mark.parametrize("name", ["bash", "zsh", "fish"])
async def test_the_tab_key_in_a_real_shell(user, client, name):
    try:
        program, variables = shell(name)
    except ToolMissing as missing:
        pytest.skip(str(missing))
    await client.sessions.new(NAME, **user.options() | {"agent": "demo"})
    user.write("prompt.md", "")
    command = user.write("bin/acpq", f'#!/bin/sh\nexec {shlex.join(ACPQ)} "$@"\n')
    command.chmod(0o755)
    env = user.env | variables | {"PATH": f"{command.parent}:{user.env['PATH']}", "TERM": "vt100"}
    complete = complete_in_fish if name == "fish" else press_tab
    assert complete(name, program, user.cwd, env) == list(LINES.values())


def complete_in_fish(_name, program, cwd, env):
    lines = ["acpq completion fish | source", *(f"complete -C '{line}'" for line in LINES)]
    argv = [program, "--no-config", "-c", "; ".join(lines)]
    said = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, check=True).stdout
    return [line.partition("\t")[0] for line in said.splitlines()]


def press_tab(name, program, cwd, env):
    arguments, setup = START[name]
    keyboard, terminal = pty.openpty()
    ends = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    process = subprocess.Popen(
        [program, *arguments], cwd=cwd, env=env, start_new_session=True, **ends
    )

    def enter(keys, number):
        """Type a line, and wait for the prompt after it."""
        os.write(keyboard, f"{keys}; PS1='<'{number}'>'\n".encode())
        screen, deadline = b"", time.monotonic() + PATIENCE_SECONDS
        while f"<{number}>".encode() not in screen:
            assert select.select([keyboard], [], [], deadline - time.monotonic())[0], screen
            screen += os.read(keyboard, 4096)

    try:
        enter(f'last() {{ echo "${{@: -1}}" >> words; }}; {setup}', 0)
        for number, line in enumerate(LINES, 1):
            enter(f"{line}\t\x01last \x05", number)
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(terminal)
    return (cwd / "words").read_text().splitlines()
