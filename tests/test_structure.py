"""Rules for the whole source that import-linter's contracts cannot state."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import grimp

PACKAGES = ("acpq", "acpq_cli", "acpq_coordinator", "acpq_worker")


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    TopologicalSorter(imports).prepare()  # Raises CycleError, which names the modules.


def test_no_class_name_is_used_twice():
    files = defaultdict(list)
    for package in PACKAGES:
        for path in Path(import_module(package).__file__).parent.rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef):
                    files[node.name].append(str(path))
    assert "Client" in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
