"""How the gate can load each of a wheel's binaries: as a module, or through the package that loads it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from farm.gate.unpacked import UnpackedWheel
from farm.new_recipe.draft import Draft
from farm.new_recipe.import_trial import NEEDS_A_GPU, ImportOutcome
from farm.system import boundary

# Not `PyInit_`: a library for torch.ops often has one that gives nothing, for Windows' linker.
_DEFINES_A_MODULE = re.compile(rb"PYBIND11_MODULE|NB_MODULE|BOOST_PYTHON_MODULE|PyModuleDef")
_MAX_SOURCE_BYTES = 64 * 1024**2
_LOAD = "import importlib.util, torch; torch.ops.load_library(importlib.util.find_spec({name!r}).origin)"


def binaries_in(wheel: UnpackedWheel) -> dict[str, str]:
    """By its path, the name under which Python would find each."""
    found = {}
    for binary in wheel.binaries:
        path = PurePosixPath(wheel.path_of(binary))
        parts = [*path.parts[:-1], path.name.partition(".")[0]]
        if path.suffix == ".so" and all(part.isidentifier() for part in parts):
            found[str(path)] = ".".join(parts)
    return found


def defines_a_module(files: Iterable[str], source: Path) -> bool:
    for file in (source / name for name in files):
        if file.suffix == ".pyx":
            return True
        try:
            if _DEFINES_A_MODULE.search(boundary.read_file(file, source, _MAX_SOURCE_BYTES)):
                return True
        except (OSError, boundary.UnsafeFile):  # the script has removed it, or it lies elsewhere
            continue
    return False


def with_modules(
    draft: Draft, binaries: Mapping[str, str], defined: set[str], packages: list[str], seen: ImportOutcome
) -> Draft:
    """`defined` are the names of the binaries whose source makes a Python module."""
    modules: list[str] = []
    libraries: list[str] = []
    for path, name in binaries.items():
        is_module = path in seen.imported or (name in defined and path not in seen.loaded)
        (modules if is_module else libraries).append(name)

    # The gate cannot avoid the packages that hold a binary. It imports the others only if they have passed.
    holders = [
        package for package in packages if any(name.startswith(f"{package}.") for name in binaries.values())
    ]
    needing_gpu = [package for package in holders if NEEDS_A_GPU.search(seen.errors.get(package, ""))]
    for package in needing_gpu:
        draft = draft.setting("package_needs_gpu", True, f"`import {package}` fails without a GPU.")
    passed = [package for package in packages if package not in seen.errors]
    for package, error in seen.errors.items():
        if package in packages and package not in needing_gpu:
            draft = draft.explaining("modules", f"With empty binaries, `import {package}` gave {error}")

    if libraries:
        loaders = [
            package for package in holders if any(name.startswith(f"{package}.") for name in libraries)
        ]
        modules = [*(loaders or passed), *modules]
        if seen.loaded and not needing_gpu:
            draft = draft.explaining(
                "modules", "The package loads its libraries itself. They are no modules."
            )
        elif (
            needing_gpu or not seen.errors
        ):  # Otherwise the package may load them past the point of its error.
            for name in libraries:
                check = {"code": _LOAD.format(name=name), "reason": f"The library {name} does not load."}
                draft = draft.adding("assertion", check)
    if not modules:
        return draft.with_todo("Name in `modules` what the gate is to import. No binary is a Python module.")

    for package in passed:
        if package not in holders and package not in modules and not needing_gpu:
            draft = draft.adding(
                "assertion", {"code": f"import {package}", "reason": f"{package} does not import."}
            )
    return draft.setting("modules", modules)
