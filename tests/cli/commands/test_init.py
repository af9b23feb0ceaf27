"""`acpq init`."""

import json
import os
import shutil

import pytest

from acpq.git.repository import Repository
from acpq_cli.project_init.proposals import ProjectFiles, propose_commands
from tests.worker.worktrees.repos import git, make_repository

VENV = "python3 -m venv .venv && .venv/bin/pip install -q"
TESTED = '\ufeff{"scripts":\r\n{"test": "vitest"}}'


@pytest.mark.parametrize(
    ("files", "setup", "check"),
    [
        ({"package.json": TESTED, "package-lock.json": ""}, "npm ci", "npm run test"),
        (
            {"package.json": '{"scripts": {"test": "echo no test specified"}}', "yarn.lock": ""},
            "yarn install --frozen-lockfile",
            None,
        ),
        ({"uv.lock": "", "a_test.py": ""}, "uv sync --all-extras", "uv run python -m pytest"),
        (
            {"pyproject.toml": "[project]\n[project.optional-dependencies]\ndev = []\n"},
            f"{VENV} -e '.[dev]'",
            None,
        ),
        (
            {"requirements.txt": "", "test_a.py": "", "Makefile": "check := 1\r\ntest: all\r\n"},
            f"{VENV} -r requirements.txt pytest",
            "make test",
        ),
        ({"go.mod": "", "Cargo.toml": ""}, None, "cargo test && go test ./..."),
        ({"README.md": ""}, None, None),
    ],
)
def test_the_commands_follow_from_the_tracked_files(tmp_path, files, setup, check):
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    git(tmp_path, "init", "-q")
    git(tmp_path, "add", ".")
    (tmp_path / "Gemfile").touch()
    assert propose_commands(ProjectFiles(Repository.around(tmp_path, os.environ))) == (setup, check)


def test_it_proposes_writes_when_told_and_overwrites_nothing(user, tmp_path):
    user.write(
        "Makefile", "test:\n\ttest -f .env -a -f 'é [1]/.env.local' -a ! -f .env.production\n"
    )
    user.write("todo/one.md", '# One\n\nSCRIPT<<[{"shell": "touch made"}, "done"]>>')
    make_repository(user.cwd)
    (user.cwd / ".git/info/exclude").write_text(".env*\n")
    user.write("é [1]/kept", "")
    for name in (".env", ".env.production", "é [1]/.env.local"):
        user.write(name, f"KEY={name}")
    (programs := tmp_path / "bin").mkdir()
    bodies = {"claude": "exit 1", "npx": "exit 9", "qwen": f"exec {user.agent()}"}
    for name, body in (bodies | {"git": f'exec {shutil.which("git")} "$@"'}).items():
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)
    env, ours = {"PATH": str(programs)}, user.cwd / ".acpqrc.json"

    shown = user("init", env=env).stdout
    assert ('"check": "make test"' in shown, "finds no login" in shown) == (True, True)
    assert (shown.endswith("Next: acpq init --yes\n"), ours.exists()) == (True, False)
    done = user("init", "--yes", "--json", env=env).json
    assert [(a["name"], a["status"]) for a in done["agents"]] == [
        ("claude", "problem"),
        ("qwen", "unchecked"),
    ]
    assert done["next"].startswith("acpq qwen exec")
    assert json.loads(ours.read_text()) == {"defaultAgent": "qwen", "check": "make test"}
    backlog = ("backlog", "--from", "todo", "--agent", user.agent(), "--approve-all")
    user(*backlog)

    ours.write_text(edited := '{"check": "false"}')
    assert "left as it is" in user("init", "--yes", env=env).stdout
    assert ours.read_text() == edited
    assert "config trust" in user(*backlog, code=2).error
