"""Screening a loop's changes for secrets, TODOs, skipped tests and changed tests.

A finding gives a place and never the line's text, since any line may hold a secret.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from acpq.errors import AcpqError
from acpq.git.additions import (
    AddedLine,
    CheckoutChanges,
    LineJudge,
    available_start,
    read_checkouts,
)
from acpq.git.local_worktree import LocalWorktree
from acpq.git.repository import Repository
from acpq.git.snapshots import in_thread
from acpq.git.submodules import repository_at
from acpq.presets.engine.hook_steps import SCREEN_FAILED
from acpq.util.text import one_line
from acpq.wire.outcomes import Failure
from acpq.wire.preset_checks import CheckoutStart, Screen
from acpq.wire.presets import Criterion, HookFailure
from acpq.wire.worktrees import Worktree
from acpq_worker.jobs.attempt import StepError
from acpq_worker.jobs.environment import JobEnvironment

T = TypeVar("T")

_MOST_SHOWN = 20
_TODO = re.compile(r"\b(?:TODO|FIXME|XXX|HACK)\b")
_SKIP = re.compile(
    r"\bmark\.(?:skip|skipif|xfail)\b|\bpytest\.(?:skip|xfail|importorskip)\("
    r"|\bunittest\.(?:skip|SkipTest|expectedFailure)|\bself\.skipTest\(|^@skip(?:If|Unless)?\b"
    r"|\b(?:describe|context|suite|it|test)(?:\.\w+)?\.(?:skip|skipIf|only|todo|fixme)\b"
    r"|^(?:x(?:describe|context|it|test)|f(?:describe|it))[ (]\s*['\"`]"
    r"|\b[tb]\.Skip(?:f|Now)?\(|#\[ignore\b|^@(?:Disabled|Ignore)\b|\bmarkTestSkipped\("
    r"|^\[(?:Ignore\b|(?:Fact|Theory)\(Skip\b)"
)
_TEST_FILE = re.compile(
    r"(?:^|/)(?:tests?|specs?|__tests__|__snapshots__|testdata)/"
    r"|(?:^|/)(?:test_[^/]+|tests?|conftest)\.py$"
    r"|[._](?:test|spec)\.\w+$|[a-z0-9]Tests?\.(?:java|kt|cs|php|swift|scala)$"
)
_PROSE = (".md", ".rst", ".txt")


async def read_start(cwd: str, variables: Mapping[str, str]) -> list[CheckoutStart]:
    def read() -> list[CheckoutStart]:
        return [now for _, now in read_checkouts(_repository(cwd, variables))]

    return await _or_stop(read)


def with_stored_files(start: list[CheckoutStart], saved: Worktree | None) -> list[CheckoutStart]:
    """Note how the worktree is stored now, in case another worker has to screen it."""
    if not (saved and (snapshot := saved.latest or saved.origin.start)):
        return start
    return [replace(start[0], stored=(snapshot.files, snapshot.head)), *start[1:]]


async def on_this_worker(
    start: Sequence[CheckoutStart], worktree: Worktree, job_env: JobEnvironment
) -> list[CheckoutStart]:
    def find() -> list[CheckoutStart]:
        record = LocalWorktree(job_env.home, worktree.name, job_env.variables).read()
        setup = record.setup.changes if record else ()
        root, found = _repository(job_env.cwd, job_env.variables), []
        for each in start:
            inner = repository_at(root, each.path.rstrip("/")) if each.path else root
            found.append(available_start(inner, each, setup) if inner else each)
        return found

    return await _or_stop(find)


async def screen(
    criteria: Sequence[Criterion],
    start: Sequence[CheckoutStart],
    cwd: str,
    variables: Mapping[str, str],
) -> list[HookFailure]:
    def look() -> list[HookFailure]:
        before = {each.path: each for each in start}
        checkouts = [
            CheckoutChanges(repository, before.get(now.path), now)
            for repository, now in read_checkouts(_repository(cwd, variables))
        ]
        return [
            HookFailure(f"`{criterion.text}` does not hold", _listed(found), "warn")
            for criterion in criteria
            if (name := criterion.screen)
            if (found := [each for changes in checkouts for each in _findings(name, changes)])
        ]

    return await _or_stop(look)


def _repository(cwd: str, variables: Mapping[str, str]) -> Repository:
    try:
        return Repository.around(cwd, variables)
    except AcpqError:
        raise AcpqError(
            f"git finds no repository in {cwd}; run `git init`, or turn the screens off"
        ) from None


async def _or_stop(work: Callable[[], T]) -> T:
    try:
        return await in_thread(work)
    except (AcpqError, ImportError) as error:
        message = f"the loop's changes cannot be screened: {error}"
        raise StepError(Failure(SCREEN_FAILED, message)) from None


def _findings(name: Screen, changes: CheckoutChanges) -> list[str]:
    if name == "test_tamper":
        paths = changes.changed_paths()
        return [path for path in paths if _TEST_FILE.search(path) and "__pycache__/" not in path]
    return [
        f"{each.path}:{each.number}: {each.label}" + (f", in {each.where}" if each.where else "")
        for each in changes.findings(_JUDGES[name], in_history=name == "secrets")
    ]


def _listed(findings: list[str]) -> str:
    more = [f"and {len(findings) - _MOST_SHOWN} more"] if len(findings) > _MOST_SHOWN else []
    return "\n".join([*(one_line(each, 300) for each in findings[:_MOST_SHOWN]), *more])


def _secret(line: AddedLine) -> str | None:
    # The scanner takes a while to import, and only this screen needs it.
    from acpq_worker.steps.presets.secret_scanner import kind_of_secret

    return None if line.is_moved else kind_of_secret(line.text)


def _todo(line: AddedLine) -> str | None:
    return found[0] if not line.is_moved and (found := _TODO.search(line.text)) else None


def _skip(line: AddedLine) -> str | None:
    """A moved line counts here, since the mark then skips another test."""
    is_skip = not line.path.endswith(_PROSE) and _SKIP.search(line.text)
    return "a test is skipped or singled out" if is_skip else None


_JUDGES: dict[Screen, LineJudge] = {"secrets": _secret, "todo": _todo, "skipped_tests": _skip}
