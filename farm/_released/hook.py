"""An import hook that applies the tables to each module as it is imported."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from farm._released import aliases, tables

_IN_THE_TABLES = {
    key.partition(":")[0] for key in (*tables.MODULES, *tables.NAMES, *tables.MEMBERS, *tables.PARAMETERS)
}
# A released package, such as farm.client, may be gone with all its modules.
_PACKAGES = {name.rpartition(".")[0] for name in _IN_THE_TABLES}


class _KeptModuleLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        aliases.add_to(module)


class _Finder:
    """It is also the loader of the modules that no longer have a file."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _IN_THE_TABLES and name not in _PACKAGES:
            return None
        spec = PathFinder.find_spec(name, path)
        # Without an origin, it is only the leftover folder of a package that has been removed.
        if spec and spec.origin:
            spec.loader = _KeptModuleLoader(name, spec.origin)
            return spec
        if not name.startswith(("farm.", "index_server.")):
            return None
        return ModuleSpec(name, self, is_package=name in _PACKAGES)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        aliases.add_to(module)


def install() -> None:
    sys.meta_path.insert(0, _Finder())
