"""No module of these packages imports itself through others, not even for types or inside a function."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

FARM = Path(__file__).parents[2] / "farm"


def imported_modules(file, package):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module == f"farm.{package}":
            for alias in node.names:
                is_module = (FARM / package / f"{alias.name}.py").exists()
                yield f"{node.module}.{alias.name}" if is_module else node.module
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("package", ["store", "catalog", "gate", "binaries"])
def test_a_package_has_no_import_circle(package):
    graph = {
        f"farm.{package}.{file.stem}".removesuffix(".__init__"): set(imported_modules(file, package))
        for file in (FARM / package).glob("*.py")
    }
    assert len(graph) > 1
    TopologicalSorter(graph).prepare()  # It raises CycleError, which names the modules.
