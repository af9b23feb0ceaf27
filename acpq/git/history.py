"""Reading commits and reflogs, which show where each commit was made."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from acpq.git.repository import Repository, object_id

# The entries of a reflog by which HEAD went to a commit that existed already.
_ONLY_MOVED = re.compile(
    r"$|(checkout|reset|branch|clone): "
    r"|(rebase|pull)\b.*\((start|finish|abort|reset)\): "
    r"|(merge|pull|rebase|cherry-pick)\b.*: [Ff]ast-forward( \(.*\))?$"
)


def walk(
    repository: Repository, tips: Iterable[str], excluded: Iterable[str], *flags: str
) -> list[str]:
    """The lines of `git rev-list`. Names that do not exist are skipped."""
    wanted = "".join([*(f"{tip}\n" for tip in tips), *(f"^{name}\n" for name in excluded)])
    done = repository.run("rev-list", "--ignore-missing", *flags, "--stdin", stdin=wanted.encode())
    return done.stdout.decode(errors="replace").split("\n")[:-1]


def parents_of(
    repository: Repository, tips: Iterable[str], excluded: Iterable[str]
) -> dict[str, list[str]]:
    """Each commit with its parents, oldest first."""
    lines = walk(repository, tips, excluded, "--parents", "--date-order", "--reverse")
    return {commit: parents for commit, *parents in map(str.split, lines)}


def not_built_on(history: dict[str, list[str]], commits: set[str]) -> dict[str, list[str]]:
    """The history without these commits and their descendants."""
    dropped = set(commits)
    for commit, parents in history.items():
        if not dropped.isdisjoint(parents):
            dropped.add(commit)
    return {commit: parents for commit, parents in history.items() if commit not in dropped}


def reflog(repository: Repository, ref: str = "HEAD") -> list[tuple[str, str]]:
    """Each commit that the ref has pointed to, with git's reason, newest first."""
    flags = ("--walk-reflogs", "--no-show-signature", "--format=%H %gs", "-z")
    log = repository.run("log", *flags, ref, "--", allowed=(0, 128)).stdout
    entries = (entry.partition(" ") for entry in log.decode(errors="replace").split("\0")[:-1])
    return [(commit, reason) for commit, _, reason in entries]


def made_in(checkout: Repository) -> set[str]:
    return {commit for commit, reason in reflog(checkout) if not _ONLY_MOVED.match(reason)}


def left_behind(checkout: Repository, kept: Sequence[str]) -> tuple[str, ...]:
    """The commits that were made on a detached HEAD, and that a checkout then left.

    Only the last of each line is given. `kept` are arguments of `git rev-list` that name commits
    which are safe. What an amend, a rebase or a reset replaced was not left by a checkout.
    """
    with suppress(OSError):  # This look at the file spares most steps a call of git.
        has_checkouts = b"\tcheckout: " in (checkout.git_dir / "logs/HEAD").read_bytes()
        if not has_checkouts and not (checkout.git_dir / "reftable").exists():
            return ()
    log = [("", ""), *reversed(reflog(checkout))]
    made_detached: set[str] = set()
    made_since_checkout: set[str] = set()
    found = []
    for number, ((tip, _), (commit, reason)) in enumerate(pairwise(log), 1):
        if not _ONLY_MOVED.match(reason):
            made_since_checkout.add(commit)
        if not reason.startswith("checkout: "):
            continue
        # Git names the branch that HEAD left, or the commit if HEAD was detached.
        was_detached = bool(tip) and reason.startswith(f"checkout: moving from {tip} ")
        made_detached |= made_since_checkout if was_detached else set()
        made_since_checkout = set()
        if was_detached and made_detached:
            # If HEAD had the commits again later, what became of them then decides.
            later = {each for each, _ in log[number:]}
            lost = made_detached.intersection(walk(checkout, [tip], later, "--not", *kept, "--not"))
            not_copied = ("--right-only", "--cherry-pick")
            if lost and lost.intersection(walk(checkout, [f"HEAD...{tip}"], [], *not_copied)):
                found.append(tip)
    return tuple(found)


def listed_in(repository: Repository, name: str) -> list[str]:
    """The commits in MERGE_HEAD or FETCH_HEAD, of which `rev-parse` gives only the first."""
    if not (path := repository.git_dir / name).is_file():
        return []
    found = re.findall(rb"^[0-9a-f]{40,64}\b", path.read_bytes(), re.MULTILINE)
    return [object_id(commit.decode()) for commit in found]


def tips_of_others(worktree: Repository, run: str, branches: Iterable[str]) -> list[str]:
    """Names for the commits that came from outside the run. `branches` predate the worktree.

    A newer branch or worktree may be the agent's own. The commits of a newer branch therefore
    count only if they were made or fetched in a checkout that is older than the run's worktree.
    """
    shared = worktree.git_dir.parent.parent
    created = (worktree.git_dir / "commondir").stat().st_mtime_ns
    git_dirs = [shared]
    for marker in shared.glob("worktrees/*/commondir"):
        with suppress(FileNotFoundError):  # Other runs remove their worktrees meanwhile.
            if run not in marker.parent.name and marker.stat().st_mtime_ns < created:
                git_dirs.append(marker.parent)
    tips = [
        *worktree.text("rev-parse", "--remotes", "--tags").split(),
        *listed_in(worktree, "FETCH_HEAD"),
        *(f"refs/heads/{name}" for name in branches),
        "main-worktree/HEAD",
    ]
    for git_dir in git_dirs:
        checkout = replace(worktree, git_dir=git_dir)
        tips += [*made_in(checkout), *listed_in(checkout, "FETCH_HEAD")]
    return tips
