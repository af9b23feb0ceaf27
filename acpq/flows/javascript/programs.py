"""Finding Node and esbuild."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from acpq.config.home import cache_directory, cannot_write
from acpq.errors import AcpqError
from acpq.util.text import one_line

ESBUILD_VERSION = "0.28.2"
# Older versions cannot read import attributes.
_OLDEST_ESBUILD = (0, 21)
_FETCH_SECONDS = 300


def find_node(search_path: str | None = None) -> str:
    if found := shutil.which("node", path=search_path):
        return found
    raise AcpqError(
        "a TypeScript or JavaScript flow needs `node`, which is not on PATH; "
        "install Node.js 18 or later, with npm"
    )


def find_esbuild(project: Path, notice: Callable[[str], object]) -> Path:
    """The one that ACPQ_ESBUILD names, or the project's, or else ours, which is fetched once."""
    if named := os.environ.get("ACPQ_ESBUILD"):
        if found := shutil.which(named):
            return Path(found).absolute()
        raise AcpqError(f"ACPQ_ESBUILD is {named!r}, which is no program; mend it, or unset it")
    for directory in (project, *project.parents):
        if _is_recent_esbuild(package := directory / "node_modules/esbuild"):
            return package / "bin/esbuild"
    cached = cache_directory() / f"esbuild-{ESBUILD_VERSION}"
    if not cached.exists():
        notice(f"fetching esbuild {ESBUILD_VERSION} with npm, to {cached}")
        try:
            cached.parent.mkdir(parents=True, exist_ok=True)
            fetch_esbuild(cached)
        except OSError as error:
            raise cannot_write(cached, error) from error
    return cached


def fetch_esbuild(target: Path) -> None:
    advice = "install esbuild in the project, or name one in ACPQ_ESBUILD"
    if (npm := shutil.which("npm")) is None:
        raise AcpqError(f"esbuild is fetched with `npm`, which is not on PATH; {advice}")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as draft:
        flags = ["--prefix", draft, "--ignore-scripts", "--include=optional", "--no-audit"]
        try:
            done = subprocess.run(
                [npm, "install", *flags, "--fetch-retries=0", f"esbuild@{ESBUILD_VERSION}"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_FETCH_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise AcpqError(f"npm took too long to fetch esbuild; {advice}") from None
        program = next(Path(draft).glob("node_modules/@esbuild/*/bin/esbuild"), None)
        if done.returncode or program is None:
            raise AcpqError(f"npm could not fetch esbuild ({one_line(done.stderr, 200)}); {advice}")
        program.replace(target)


def _is_recent_esbuild(package: Path) -> bool:
    with suppress(OSError, ValueError, LookupError):
        version = msgspec.json.decode((package / "package.json").read_bytes())["version"]
        is_recent = tuple(map(int, version.split(".")[:2])) >= _OLDEST_ESBUILD
        return is_recent and os.access(package / "bin/esbuild", os.X_OK)
    return False
