"""Run in the gate's environment, in the sandbox: import the packages of a wheel whose binaries are empty.

The arguments are the wheel's folder, the file for what was seen, and the packages.
"""

from __future__ import annotations

import ast
import ctypes
import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

site = Path(sys.argv[1])
seen: dict[str, Any] = {"imported": [], "loaded": [], "errors": {}, "missing": []}


def anything() -> MagicMock:
    """What an empty binary offers. It equals every value, so that a package's check of versions holds."""
    value = MagicMock()
    value.side_effect = lambda *_, **__: anything()
    value.__eq__ = lambda self, other: True  # type: ignore[method-assign, assignment, misc]
    value.__ne__ = lambda self, other: False  # type: ignore[method-assign, assignment, misc]
    return value


def is_empty_binary(how: str, file: object) -> bool:
    path = Path(str(file)).resolve()
    if site not in path.parents:
        return False
    seen[how].append(str(path.relative_to(site)))
    return True


def offer_anything(name: str) -> MagicMock:
    if name.startswith("__"):
        raise AttributeError(name)
    return anything()


def stand_in_for_modules() -> None:
    loader: Any = importlib.machinery.ExtensionFileLoader
    really_create = loader.create_module

    def create_module(self: Any, spec: Any) -> Any:
        if not is_empty_binary("imported", spec.origin):
            return really_create(self, spec)
        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = offer_anything
        return module

    loader.create_module = create_module


def stand_in_for_libraries(torch: Any) -> None:
    """`torch.ops.load_library` goes through ctypes too."""
    library: Any = ctypes.CDLL
    namespace = type(torch.ops.aten)
    really_open, really_find_symbol, really_find_op = (
        library.__init__,
        library.__getattr__,
        namespace.__getattr__,
    )

    def open_library(self: Any, name: Any, *arguments: Any, **options: Any) -> None:
        self.is_empty = is_empty_binary("loaded", name)
        really_open(self, name, *arguments, **options)

    def find_symbol(self: Any, name: str) -> Any:
        return offer_anything(name) if vars(self).get("is_empty") else really_find_symbol(self, name)

    def find_op(self: Any, name: str) -> Any:
        try:
            return really_find_op(self, name)
        except (AttributeError, RuntimeError):
            asker = Path(sys._getframe(1).f_code.co_filename)
            if site not in asker.parents:
                raise
            return offer_anything(name)

    library.__init__, library.__getattr__, namespace.__getattr__ = open_library, find_symbol, find_op


def unconditional_imports(module: str, file: Path) -> list[str]:
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    names = []
    for statement in ast.parse(file.read_bytes()).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
            names += [origin, *(f"{origin}.{alias.name}" for alias in statement.names)]
    return names


def missing_by_reading(package: str) -> list[str]:
    """An import may fail for the empty binaries before it comes to these."""
    waiting, done, missing = [package], set(), []
    while waiting:
        if not (module := waiting.pop()) or module in done:
            continue
        done.add(module)
        top, path = module.partition(".")[0], site.joinpath(*module.split("."))
        waiting.append(module.rpartition(".")[0])
        if module == top and top not in sys.modules and not importlib.util.find_spec(top):
            missing.append(top)
        for file in (path / "__init__.py", path.with_name(f"{path.name}.py")):
            if file.is_file():
                try:
                    waiting += unconditional_imports(module, file)
                except (SyntaxError, ValueError, ImportError):
                    continue
    return missing


def try_import(package: str) -> None:
    try:
        importlib.import_module(package)
    except BaseException as error:
        seen["errors"][package] = f"{type(error).__name__}: {error}"[:500]
        if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
            seen["missing"].append(error.name)
        seen["missing"] += missing_by_reading(package)


def main() -> None:
    sys.path[0] = str(site)
    # The compiler of TorchScript would ask what the empty binaries' operators take.
    os.environ["PYTORCH_JIT"] = "0"
    stand_in_for_libraries(importlib.import_module("torch"))
    stand_in_for_modules()
    for package in sys.argv[3:]:
        try_import(package)
    Path(sys.argv[2]).write_text(json.dumps(seen))
    os._exit(0)


if __name__ == "__main__":
    main()
