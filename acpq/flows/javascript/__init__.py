"""Flows that were written for acpx, in TypeScript or JavaScript."""

from pathlib import Path, PurePath

DIRECTORY = Path(__file__).parent
_SUFFIXES = frozenset({".ts", ".mts", ".cts", ".tsx", ".js", ".mjs", ".cjs"})


def is_javascript(file: str | PurePath) -> bool:
    return PurePath(file).suffix.lower() in _SUFFIXES
