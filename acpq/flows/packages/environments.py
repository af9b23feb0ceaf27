"""Where the virtual environments of flows are kept, and for how long."""

import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from acpq.config.home import Home, cannot_write
from acpq.config.places import without_credentials
from acpq.util.ids import derived_id
from acpq.version import __version__

# Each step marks its environment as in use.
_KEPT_SECONDS = 7 * 86400.0
# With other values of these, the same name may stand for another package.
_SOURCE_VARIABLES = (
    *("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"),
    *("UV_FIND_LINKS", "UV_CONFIG_FILE"),
)


@dataclass(frozen=True)
class PackageEnvironment:
    directory: Path

    @classmethod
    def claim(
        cls, home: Home, block: str, python: str, variables: Mapping[str, str]
    ) -> "PackageEnvironment":
        """Create the directory if need be, and mark it as in use. It may not be built yet."""
        sources = (without_credentials(variables.get(name, "")) for name in _SOURCE_VARIABLES)
        # `python` and `python3` of one virtualenv are the same, but two virtualenvs are not.
        interpreter = os.path.dirname(python), os.path.realpath(python)
        name = derived_id(ascii([block, *interpreter, __version__, *sources]))
        directory = home.directory("packages") / name
        try:
            directory.mkdir(mode=0o700, exist_ok=True)
            os.utime(directory)
        except OSError as error:
            raise cannot_write(directory, error) from error
        return cls(directory)

    @property
    def venv(self) -> Path:
        return self.directory / "venv"

    @property
    def python(self) -> Path:
        return self.venv / "bin/python"

    @property
    def private_cache(self) -> Path:
        """For a build in a sandbox, which may not write to uv's usual cache."""
        return self.directory / "cache"

    @property
    def finished_mark(self) -> Path:
        return self.directory / "finished"

    @property
    def is_built(self) -> bool:
        return self.finished_mark.exists() and self.python.exists()


def remove_unused_environments(home: Home) -> None:
    for directory in home.directory("packages").iterdir():
        with suppress(FileNotFoundError):  # Another process is cleaning too.
            if directory.stat().st_mtime < time.time() - _KEPT_SECONDS:
                # Rename it first, so that a half-deleted one is never taken for a whole one.
                removed = directory.rename(directory.with_name(f".{directory.name.lstrip('.')}"))
                shutil.rmtree(removed, ignore_errors=True)
