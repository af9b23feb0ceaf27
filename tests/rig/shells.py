"""zsh and fish, unpacked once from the distribution's packages where they are not installed."""

import os
import shutil

from acpq.cluster.local import LockFile
from acpq.cluster.packages import unpacked_package
from tests.rig.tools import ToolMissing, tools_directory

PACKAGES = {"zsh": ("zsh", "zsh-common"), "fish": ("fish", "libpcre2-32-0")}


def shell(name: str) -> tuple[str, dict[str, str]]:
    """The shell's path, and the variables by which it finds its own files."""
    if found := shutil.which(name):
        return found, {}
    if not shutil.which("apt-get"):
        raise ToolMissing(f"{name} is not installed")
    root = tools_directory() / name
    root.parent.mkdir(parents=True, exist_ok=True)
    with LockFile(root.with_suffix(".lock")).held():
        if not (root / ".installed").exists():
            shutil.rmtree(root, ignore_errors=True)  # what an interrupted install left
            for package in PACKAGES[name]:
                with unpacked_package(package) as files:
                    shutil.copytree(files, root, dirs_exist_ok=True, symlinks=True)
            (root / ".installed").touch()

    def directories(pattern: str) -> str:
        return os.pathsep.join(str(path) for path in root.glob(pattern) if path.is_dir())

    variables = {
        "LD_LIBRARY_PATH": directories("usr/lib/*-linux-*"),
        "FPATH": directories("usr/share/zsh/functions/**"),
        "ZSH_MODULES": directories("usr/lib/*/zsh/*"),
    }
    return str(next(root.glob(f"**/bin/{name}"))), variables
