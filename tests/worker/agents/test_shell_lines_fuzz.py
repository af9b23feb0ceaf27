"""Patterns on random command lines, against what Bash really does with each line."""

import os
import shutil
import subprocess
from random import Random

import pytest

from tests.worker.agents.test_policy_patterns import approves, command, despite

SEEDS = range(int(os.environ.get("ACPQ_TEST_SEEDS", 50)))
JOINTS = [";", " && ", " || ", "|", " & ", "\n", " ; ", "\n\n"]
WORDS = ["a", "'b c'", '"d"', "$x", "-e", "a\\ b", "'; bad'", '"\\$(bad)"', "2>&1", ">ok", "<<<a"]
NESTS = [
    *("( {} )", "{{ {}; }}", "good $({})", 'good "$({})"', "good `{}`", "! {}", "{} # bad\ngood"),
    *("good <<E\n$({})\nE\ngood", "good <<'E'\n{}\nE\ngood", "good <<-E && {}\n\tE\ngood"),
    *("if good; then {}; fi", "x=$({})", "good ${{x:-$({})}}", "time {}"),
]
NOISE = [
    *" \t\n\r;&|<>()'\"`\\#${}=!*~[]-2E",
    *("\\\n", "\n\\", "$(", "<<", "$'", "\nE\n", " bad ", "\nbad\n", ";bad", ">no", "\u00a0"),
]


def random_line(random, depth=2):
    if depth and random.random() < 0.3:
        return random.choice(NESTS).format(random_line(random, depth - 1))
    if depth and random.random() < 0.5:
        return random.choice(JOINTS).join(random_line(random, depth - 1) for _ in range(2))
    program = random.choices(["good", "bad", "b'a'd", "\\bad"], [12, 1, 1, 1])[0]
    return " ".join([program, *random.choices(WORDS, k=random.randrange(3))])


def damaged(random, line):
    for _ in range(random.randrange(4)):
        at = random.randint(0, len(line))
        line = line[:at] + random.choice(NOISE) + line[at + (random.random() < 0.2) :]
    return line


def done_by_bash(line, directory):
    """The programs that the line starts, and the files that it writes. No program is found."""
    directory.mkdir()
    log = "command_not_found_handle() { printf '%s\\0' \"$1\" >&9; }; exec 9>&1 >/dev/null"
    argv = [shutil.which("bash"), "-c", f'{log}; eval "$0"', line]
    env = {"PATH": str(directory / "nothing"), "HOME": str(directory)}
    ran = subprocess.run(argv, cwd=directory, env=env, input=b"", capture_output=True, timeout=60)
    return set(ran.stdout.decode(errors="replace").split("\0")[:-1]), set(os.listdir(directory))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_line_gets_past_a_pattern(seed, tmp_path):
    random, approved = Random(seed), 0
    for number in range(60):
        call = command(line := damaged(random, random_line(random)))
        is_approved = approves(call, "execute:good *", "edit:./ok")
        is_let_through = despite(call, "execute:bad *", "edit:./no") == "approve"
        if is_approved or is_let_through:
            programs, files = done_by_bash(line, tmp_path / str(number))
            assert "bad" not in programs, line
            assert "no" not in files, line
            assert not is_approved or (programs <= {"good"} and files <= {"ok"}), line
        approved += is_approved
    assert approved, "refusing every line would pass the checks above"
