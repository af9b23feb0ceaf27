"""What has been added to a checkout since some moment: on disk, in the index or in commits."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec.structs import replace

from acpq.errors import GitError
from acpq.git.repository import Repository, object_id, printable
from acpq.git.setup_changes import SetupChange
from acpq.git.staging import read_index, staged, with_entries
from acpq.git.submodules import may_run_commands, repository_at
from acpq.wire.preset_checks import CheckoutStart

# An agent could hide a change behind `.gitattributes`, and the user's settings alter the format.
_PATCH = ("-r", "-p", "-U0", "-M", "--text", "--no-ext-diff", "--no-textconv", "--no-prefix")
_HUNK = re.compile(r"@@ -\S+ \+(\d+)")


class AddedLine(NamedTuple):
    path: str
    number: int
    text: str
    is_moved: bool  # the same change has removed such a line elsewhere


class LineFinding(NamedTuple):
    path: str
    number: int
    label: str
    where: str  # "" for the file on disk


# Says what is wrong with a line, if anything.
LineJudge = Callable[[AddedLine], str | None]


def read_checkouts(
    repository: Repository, path: str = ""
) -> Iterator[tuple[Repository, CheckoutStart]]:
    """The checkout as it is now, and then each repository that is nested in it."""
    with staged(repository, with_hidden=True) as stage:
        files, unreadable = stage.files, list(stage.omissions)
        nested = [each.path for each in read_index(repository, stage.index) if each.is_submodule]
    index = _index_tree(repository) or files
    readable = {}
    for name in nested:
        if (inner := repository_at(repository, name)) and may_run_commands(repository, inner):
            unreadable.append(f"{printable(name)}, whose git settings run commands")
        elif inner:
            readable[name] = inner
    head = repository.commit_at("HEAD")
    yield repository, CheckoutStart(path, head, files, index, tuple(unreadable))
    for name, inner in readable.items():
        yield from read_checkouts(inner, f"{path}{printable(name)}/")


def _index_tree(repository: Repository) -> str | None:
    """None during a conflict. A copy is used, since `write-tree` locks and rewrites the index."""
    with TemporaryDirectory(prefix="acpq-") as scratch:
        copy = Path(scratch, "index")
        with suppress(FileNotFoundError):
            shutil.copy(repository.git_dir / "index", copy)
        done = repository.run("write-tree", index=copy, allowed=(0, 128))
    return done.stdout.decode().strip() or None


def available_start(
    repository: Repository, start: CheckoutStart, setup: Sequence[SetupChange]
) -> CheckoutStart:
    """The start in objects that this clone has, though another worker may have noted it.

    `setup` is what the set-up command has changed here, which no stored tree includes.
    """

    def has(name: str) -> bool:
        return not repository.run("cat-file", "-e", object_id(name), allowed=(0, 1)).returncode

    if start.stored and not has(start.files):
        files = start.stored[0]
        changes = {os.fsdecode(each.path): each for each in setup}
        before = with_entries(repository, files, {p: c.before for p, c in changes.items()})
        # The command's version of a file that the loop had changed would hide the loop's lines.
        edited = repository.differences(files, before)
        made = {path: change.after for path, change in changes.items() if path not in edited}
        start = replace(start, files=with_entries(repository, files, made))
    if start.stored and start.head and not has(start.head):
        start = replace(start, head=start.stored[1])
    return start if has(start.staged) else replace(start, staged=start.files)


class CheckoutChanges:
    """Something counts as new only if none of the disk, the index and HEAD had it at the start."""

    def __init__(
        self, repository: Repository, start: CheckoutStart | None, now: CheckoutStart
    ) -> None:
        self._repository = repository
        self._prefix = now.path
        self._empty = repository.text("hash-object", "-t", "tree", "-w", os.devnull)
        start = start or self._as_cloned(now)
        if unreadable := [each for each in now.unreadable if each not in start.unreadable]:
            raise GitError(f"git cannot read {now.path}{unreadable[0]}; mend or remove that")
        self._heads = start.head, now.head
        self._before = list(self._trees(start))
        self._after = {t: where for t, where in self._trees(now).items() if t not in self._before}
        self._files = start.files, now.files
        self._patches: dict[tuple[str, str], list[AddedLine]] = {}

    def _as_cloned(self, now: CheckoutStart) -> CheckoutStart:
        """In a nested repository that is new, only what its remotes lack is the loop's work."""
        newest = self._repository.text("rev-list", "-1", "--remotes")
        base = self._repository.run("merge-base", "HEAD", newest or "-", allowed=(0, 1, 128, 129))
        head = base.stdout.decode().strip() or None
        tree = self._repository.tree_of(head) if head else self._empty
        return CheckoutStart(now.path, head, tree, tree)

    def _trees(self, checkout: CheckoutStart) -> dict[str, str]:
        committed = self._repository.tree_of(checkout.head) if checkout.head else self._empty
        trees = {checkout.files: ""}
        trees.setdefault(committed, "HEAD")
        trees.setdefault(checkout.staged, "the index")
        return trees

    def changed_paths(self) -> list[str]:
        compare = self._repository.differences
        # On disk, going back to an older version undoes the user's own edit, which is a change.
        paths = set(compare(*self._files))
        for tree in self._after:
            paths |= set.intersection(*(set(compare(before, tree)) for before in self._before))
        return [self._prefix + printable(path) for path in sorted(paths)]

    def findings(self, judge: LineJudge, *, in_history: bool = False) -> list[LineFinding]:
        """`in_history` also finds a line that one commit added and a later commit removed."""
        versions = [(tree, self._before, where) for tree, where in self._after.items()]
        if in_history:
            versions += [
                (commit, [*parents, *self._before], f"commit {commit[:10]}")
                for commit, *parents in self._commits()
            ]
        found: dict[tuple[str, str], LineFinding] = {}
        for tree, bases, where in versions:
            for line, label in self._new_in(tree, bases, judge):
                finding = LineFinding(self._prefix + line.path, line.number, label, where)
                found.setdefault((line.path, line.text), finding)
        return list(found.values())

    def _commits(self) -> list[list[str]]:
        first, last = self._heads
        ends = [object_id(last), *([f"^{object_id(first)}"] if first else [])] if last else []
        listed = self._repository.text("rev-list", "--parents", *ends, "--") if ends else ""
        return [line.split() for line in listed.splitlines()]

    def _new_in(
        self, tree: str, bases: Sequence[str], judge: LineJudge
    ) -> list[tuple[AddedLine, str]]:
        found = [(line, label) for line in self._added(bases[0], tree) if (label := judge(line))]
        for base in bases[1:]:
            if found:
                added = {line[:2]: line for line in self._added(base, tree)}
                found = [
                    (line, label)
                    for line, label in found
                    if line[:2] in added and judge(added[line[:2]])
                ]
        return found

    def _added(self, before: str, after: str) -> list[AddedLine]:
        if (ends := (object_id(before), object_id(after))) not in self._patches:
            patch = self._repository.run("diff-tree", *_PATCH, *ends).stdout
            self._patches[ends] = added_lines(patch.decode(errors="replace"))
        return self._patches[ends]


def added_lines(patch: str) -> list[AddedLine]:
    added, removed = [], Counter[str]()
    path, number, is_in_header = "", 0, False
    for line in patch.split("\n"):
        if line.startswith("diff --git "):
            is_in_header = True
        elif hunk := _HUNK.match(line):
            number, is_in_header = int(hunk[1]), False
        elif is_in_header:
            path = line[4:].rstrip("\t").strip('"') if line.startswith("+++ ") else path
        elif line.startswith("-"):
            removed[line[1:].strip()] += 1
        elif line.startswith(("+", " ")):
            # A line with a NUL is part of a binary file.
            added += [(path, number, line[1:].strip())] * (line[0] == "+" and "\0" not in line)
            number += 1
    lines = []
    for path, number, text in added:
        lines.append(AddedLine(path, number, text, is_moved=removed[text] > 0))
        removed[text] -= 1
    return lines
