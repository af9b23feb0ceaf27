"""Fixtures for pytest. Add `pytest_plugins = ["acpq.testing.fixtures"]` to conftest.py."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pytest

from acpq.history.views import Run
from acpq.testing.kit import ScriptedCluster


@pytest.fixture(scope="session")
def scripted_cluster() -> Iterator[ScriptedCluster]:
    with ScriptedCluster() as cluster:
        yield cluster


@pytest.fixture
def run_flow(scripted_cluster: ScriptedCluster, tmp_path: Path) -> Callable[..., Run]:
    """`ScriptedCluster.run`, in the test's `tmp_path` unless `cwd` is given."""
    return partial(scripted_cluster.run, cwd=tmp_path)
