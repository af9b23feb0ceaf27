"""Proposing a repository's set-up command, its check, and the ignored files that it needs."""

import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import NamedTuple

from acpq.acp.frames import dig
from acpq.git.repository import Repository
from acpq.util.jsontext import from_json
from acpq.util.limits import MIB
from acpq.util.text import read_text

# Each lock file, with the command that installs just what it lists and the runner of scripts.
_NODE_LOCKS = {
    "pnpm-lock.yaml": ("pnpm install --frozen-lockfile", "pnpm"),
    "yarn.lock": ("yarn install --frozen-lockfile", "yarn"),
    "bun.lock": ("bun install --frozen-lockfile", "bun"),
    "bun.lockb": ("bun install --frozen-lockfile", "bun"),
    "package-lock.json": ("npm ci", "npm"),
}
# These tools fetch what they need by themselves.
_OTHER_CHECKS = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "gradlew": "./gradlew test",
    "pom.xml": "mvn -B test",
}
_LOCAL_SETTINGS = (".env", ".env.local", ".env.test*", ".env.dev*", ".envrc", ".dev.vars")


class ProjectCommands(NamedTuple):
    setup: str | None = None
    check: str | None = None


class ProjectFiles:
    """The files that git tracks, since a worktree has only those."""

    def __init__(self, repository: Repository) -> None:
        self._root = repository.root
        self.names = set(repository.text("ls-files", "-z").split("\0"))

    def text(self, name: str) -> str:
        path = self._root / name
        return read_text(path, name, MIB) if name in self.names and path.is_file() else ""


def propose_commands(files: ProjectFiles) -> ProjectCommands:
    finders: list[Callable[[ProjectFiles], ProjectCommands]] = [_node, _python, _ruby]
    found = [find(files) for find in finders]
    checks = [each.check for each in found]
    checks += [check for name, check in _OTHER_CHECKS.items() if name in files.names]
    return ProjectCommands(
        " && ".join(each.setup for each in found if each.setup) or None,
        _make_target(files) or " && ".join(filter(None, checks)) or None,
    )


def propose_includes(repository: Repository) -> list[str]:
    """Patterns for the ignored files of local settings. Those of production are not proposed."""
    flags = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    ignored = repository.text("ls-files", *flags).split("\0")
    return [
        "/" + re.sub(r"([][*?\\])", r"\\\1", path)
        for path in ignored
        if path.isprintable() and os.path.isfile(repository.root / path)
        if any(fnmatchcase(PurePath(path).name, pattern) for pattern in _LOCAL_SETTINGS)
    ]


def _make_target(files: ProjectFiles) -> str | None:
    for name, program in (("Makefile", "make"), ("justfile", "just")):
        for target in ("test", "check"):
            if re.search(rf"^{target}\s*:(?!=)", files.text(name), re.MULTILINE):
                return f"{program} {target}"
    return None


def _node(files: ProjectFiles) -> ProjectCommands:
    if not (text := files.text("package.json")):
        return ProjectCommands()
    locked = (commands for name, commands in _NODE_LOCKS.items() if name in files.names)
    setup, runner = next(locked, ("npm install --no-package-lock", "npm"))
    script = dig(from_json(text, "package.json"), "scripts", "test")
    # `npm init` writes a script that only fails.
    has_tests = isinstance(script, str) and "no test specified" not in script
    return ProjectCommands(setup, f"{runner} run test" if has_tests else None)


def _python(files: ProjectFiles) -> ProjectCommands:
    lists = sorted(name for name in files.names if re.fullmatch(r"requirements[\w-]*\.txt", name))
    project = files.text("pyproject.toml")
    has_tests = any(re.search(r"(^|/)(test_[^/]*|[^/]*_test)\.py$", name) for name in files.names)
    if "uv.lock" in files.names:
        setup, runner = "uv sync --all-extras", "uv run python"
    elif "poetry.lock" in files.names:
        setup, runner = "poetry install", "poetry run python"
    elif lists or "[project]" in project or "setup.py" in files.names:
        extras = ",".join(re.findall(r"^(dev|tests?)\s*=", _extras_table(project), re.MULTILINE))
        wanted = [f"-r {name}" for name in lists] or [f"-e '.[{extras}]'" if extras else "-e ."]
        wanted += ["pytest"] if has_tests else []
        setup = f"python3 -m venv .venv && .venv/bin/pip install -q {' '.join(wanted)}"
        runner = ".venv/bin/python"
    else:
        return ProjectCommands()
    return ProjectCommands(setup, f"{runner} -m pytest" if has_tests else None)


def _extras_table(project: str) -> str:
    return project.partition("[project.optional-dependencies]")[2].partition("\n[")[0]


def _ruby(files: ProjectFiles) -> ProjectCommands:
    if "Gemfile" not in files.names:
        return ProjectCommands()
    checks = {".rspec": "bundle exec rspec", "Rakefile": "bundle exec rake"}
    check = next((check for name, check in checks.items() if name in files.names), None)
    return ProjectCommands("bundle install", check)
