"""An import hook that serves the released names in `names.py` from where they now are."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from farm._released.names import MOVED


def _serve_moved_names(module: ModuleType) -> None:
    """Python calls a module's `__getattr__` for the names that it lacks, so these cost nothing until used."""
    moved = MOVED[module.__name__]

    def __getattr__(name: str) -> object:
        if name not in moved:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        new_module, _, new_name = moved[name].partition(":")
        return getattr(import_module(new_module), new_name or name)

    vars(module)["__getattr__"] = __getattr__


class _KeptModuleLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _serve_moved_names(module)


class _Finder:
    """It is also the loader of the modules that no longer have a file."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _KeptModuleLoader(name, spec.origin)
            return spec
        is_package = any(other.startswith(f"{name}.") for other in MOVED)
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _serve_moved_names(module)


def install() -> None:
    sys.meta_path.insert(0, _Finder())
