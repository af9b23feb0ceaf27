import shutil
from pathlib import Path

import pytest

from acpq.errors import AcpqError
from tests.rig import tools

EXAMPLES = Path(__file__).with_name("examples")


@pytest.fixture(autouse=True)
def esbuild(monkeypatch):
    """Commands need `env=esbuild`. Each test has an empty cache, and would fetch it again."""
    if not shutil.which("node"):
        pytest.skip("node is needed")
    try:
        monkeypatch.setenv("ACPQ_ESBUILD", program := str(tools.esbuild()))
    except AcpqError as error:
        pytest.skip(str(error))
    return {"ACPQ_ESBUILD": program}


def copy_example(name, directory):
    shutil.copytree(EXAMPLES / name, directory, dirs_exist_ok=True)
    if (directory / "packages").exists():
        (directory / "packages").rename(directory / "node_modules")
    return next(directory.glob("*.flow.ts"))
