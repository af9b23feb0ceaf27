"""A library whose private parts acpq uses may not be upgraded past what is tested."""

import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("name", ["nats-py", "typer"])
def test_the_next_minor_release_is_excluded(name):
    (allowed,) = (r.specifier for r in map(Requirement, PROJECT["dependencies"]) if r.name == name)
    tested = Version(version(name))
    assert tested in allowed
    assert Version(f"{tested.major}.{tested.minor + 1}") not in allowed
    assert Version(f"{tested.major + 1}.0") not in allowed
