"""Patterns on paths, written as in `.gitignore`, except that a leading `/` is the real root."""

import os

from wcmatch import glob

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.FORCEUNIX


def approves_path(pattern: str, path: str, root: str) -> bool:
    """Whether the file that the path leads to, through any symlinks, is one of the pattern's."""
    base, rest = _split(pattern, root)
    # A symlink inside the run's directory could be the agent's own, and lead anywhere.
    if os.path.isabs(os.path.expanduser(pattern)):
        base = _resolved(base)
    else:
        base = os.path.normpath(os.path.join(_resolved(root), os.path.relpath(base, root)))
    resolved = _resolved(path)
    # At a symlink loop, realpath stops resolving but still applies each `..` that follows.
    is_settled = "\0" not in path and _resolved(resolved) == resolved
    return is_settled and _matches(resolved, base, rest, _FLAGS)


def catches_path(pattern: str, path: str, root: str) -> bool:
    """Whether the path is one of the pattern's, by its own name or by where it leads."""
    base, rest = _split(pattern, root)
    names = {os.path.normpath(path), _resolved(path)}
    bases = {base, _resolved(base)}
    is_outside = any(all(os.path.commonpath([n, b]) != b for b in bases) for n in names)
    if is_outside and _is_bare(pattern):  # Such a name is caught outside the run's directory too.
        bases = {"/"}
    # Some file systems ignore case. The slash lets `dir/**` catch the directory itself.
    flags = _FLAGS | glob.IGNORECASE
    return any(_matches(name + "/", each, rest, flags) for name in names for each in bases)


def _is_bare(pattern: str) -> bool:
    """Whether the pattern is a name to be found at any depth."""
    name = pattern.rstrip("/").removeprefix("**/")
    return "/" not in name and name not in ("", ".", "..", "~")


def _split(pattern: str, root: str) -> tuple[str, str]:
    """The directory or file that the pattern starts with, and the rest from its first wildcard."""
    if _is_bare(pattern):
        return os.path.normpath(root), "**/" + pattern.rstrip("/")
    parts = os.path.expanduser(pattern).split("/")
    fixed = next((n for n, p in enumerate(parts) if glob.is_magic(p, flags=_FLAGS)), len(parts))
    start = "/".join([*parts[:fixed], ""]) if fixed else ""
    return os.path.normpath(os.path.join(root, start)), "/".join(parts[fixed:]).rstrip("/")


def _matches(path: str, base: str, rest: str, flags: int) -> bool:
    whole = os.path.join(glob.escape(base, unix=True), rest).rstrip("/")
    # A pattern that names a directory stands for all that is in it.
    return glob.globmatch(path, [whole, f"{whole}/**"], flags=flags, limit=0)


def _resolved(path: str) -> str:
    try:
        return os.path.realpath(path)
    except (OSError, ValueError, RecursionError):
        return os.path.normpath(path)
