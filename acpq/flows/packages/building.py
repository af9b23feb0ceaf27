"""Building a flow's virtual environment with uv, on top of the Python that runs this module.

A worker runs it as `python -m acpq.flows.packages.building DIRECTORY`, with the block on stdin.
"""

import fcntl
import os
import platform
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from acpq.config.home import cannot_write
from acpq.config.places import without_credentials
from acpq.errors import AcpqError, FlowError
from acpq.flows.packages.environments import PackageEnvironment
from acpq.util import crashpoints
from acpq.util.text import inert, one_line
from acpq.version import __version__

# acpq imports these in a flow's process, so the flow may not replace them with unfit versions.
_SHARED_PACKAGES = ("anyio", "httpx2", "msgspec", "nats-py")


class ScriptTools(msgspec.Struct):
    uv: dict[str, Any] = {}


class ScriptMetadata(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    dependencies: tuple[str, ...] = ()
    requires_python: str = ""
    tool: ScriptTools = msgspec.field(default_factory=ScriptTools)


def build_environment(environment: PackageEnvironment, block: str) -> None:
    """One process builds at a time. The environment counts only once it is marked as finished."""
    script = script_for_uv(block)
    try:
        with (environment.directory / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not environment.is_built:
                _build(environment, script, lock.fileno())
    except OSError as error:
        raise cannot_write(environment.directory, error) from error


def script_for_uv(block: str) -> str:
    """Check the block, and narrow it to this Python and this acpq."""
    try:
        declared = msgspec.convert(tomllib.loads(block), ScriptMetadata)
        requirements = [Requirement(each) for each in declared.dependencies]
        pythons = SpecifierSet(declared.requires_python)
        settings = declared.tool.uv
        for key, added in [
            # acpq is never fetched: the flow must run with the acpq that its worker speaks to.
            ("exclude-dependencies", ["acpq"]),
            ("constraint-dependencies", _constraints()),
        ]:
            settings[key] = [*msgspec.convert(settings.get(key, []), list[Any]), *added]
    except (
        tomllib.TOMLDecodeError,
        msgspec.ValidationError,
        InvalidRequirement,
        InvalidSpecifier,
    ) as error:
        raise FlowError(
            f"the flow's `# /// script` block is wrong: {one_line(str(error))}; correct it"
        ) from error
    if not pythons.contains(version := platform.python_version().rstrip("+"), prereleases=True):
        raise FlowError(
            f"the flow requires Python {pythons}, but acpq runs on {version}; "
            "install acpq for such a Python, or change requires-python"
        )
    for each in requirements:
        is_acpq = canonicalize_name(each.name) == "acpq"
        if is_acpq and not each.specifier.contains(__version__, prereleases=True):
            raise FlowError(
                f"the flow requires acpq{each.specifier}, but this is {__version__}; "
                "install that version, or change the flow's dependencies"
            )
    # Otherwise uv looks for versions that suit every Python that the block allows.
    narrowed = {
        "requires-python": f"=={sys.version_info.major}.{sys.version_info.minor}.*",
        "dependencies": declared.dependencies,
        "tool": {"uv": settings},
    }
    lines = ["/// script", *tomlkit.dumps(narrowed).splitlines(), "///"]
    return "".join(f"# {line}\n" for line in lines)


def _constraints() -> list[str]:
    needed = map(Requirement, metadata.requires("acpq") or ())
    return [f"{each.name}{each.specifier}" for each in needed if each.name in _SHARED_PACKAGES]


def _build(environment: PackageEnvironment, script: str, lock: int) -> None:
    environment.finished_mark.unlink(missing_ok=True)
    venv.create(environment.venv, clear=True, symlinks=True)  # A crash may have left a part.
    (environment.directory / "packages.py").write_text(script, encoding="utf-8")
    # `uv pip install` would ignore the block's own indexes and sources.
    command = ["sync", "--script", "packages.py", "--active", "--python", str(environment.python)]
    # A sandbox makes the environment read-only, so Python could not keep bytecode there later.
    flags = ["--quiet", "--color=never", "--no-python-downloads", "--compile-bytecode"]
    done = subprocess.run(
        [_find_uv(), *command, *flags],
        cwd=environment.directory,
        env=os.environ | {"VIRTUAL_ENV": str(environment.venv)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        pass_fds=[lock],  # If this process is killed, the next one must still wait for uv.
    )
    shutil.rmtree(environment.private_cache, ignore_errors=True)
    if done.returncode:
        said = inert(without_credentials(done.stderr.decode(errors="replace"))).strip()
        reason = one_line(said.removeprefix("error:"), 600) or f"uv exited with {done.returncode}"
        raise FlowError(
            f"cannot install the flow's packages: {reason.rstrip('.')}; "
            "check its `# /// script` block",
            said[-4000:] if len(said) > 600 else "",
        )
    crashpoints.passed("packages.installed")
    _add_own_packages(environment)
    os.sync()  # After a power cut, the mark must not be there without the files.
    environment.finished_mark.touch()


def _find_uv() -> str:
    try:
        return find_uv_bin()
    except FileNotFoundError:
        raise FlowError("uv is missing from acpq's installation; install acpq again") from None


def _add_own_packages(environment: PackageEnvironment) -> None:
    """Put this Python's packages, acpq among them, after the flow's own."""
    own = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        own.insert(0, site.getusersitepackages())
    lines = [f"import site; site.addsitedir({directory!a})\n" for directory in own]
    # Python reads these files in the order of their names.
    last = next(environment.venv.glob("lib/*/site-packages")) / "~acpq.pth"
    last.write_text("".join(lines))


def main() -> None:
    try:
        build_environment(PackageEnvironment(Path(sys.argv[1])), sys.stdin.buffer.read().decode())
    except AcpqError as error:
        sys.stderr.buffer.write(f"{error}\n{getattr(error, 'frames', '')}".encode(errors="replace"))
        sys.exit(1)


if __name__ == "__main__":
    main()
