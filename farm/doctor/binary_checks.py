"""Check an extension's binaries against this machine, by reading them and without loading them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from farm.binaries.device_code import UnknownTarget, device_code, strict_device_code
from farm.binaries.elf import NotALibrary, SharedLibrary
from farm.combos import Machine, Minor, join_archs
from farm.combos.fit import Mismatch, abi_name, runtime_mismatches
from farm.combos.wheel_info import WheelInfo
from farm.doctor import knowledge
from farm.doctor.checks import mismatch_problem
from farm.doctor.extensions import TORCH_LIBRARY, Extension
from farm.doctor.problem import Problem
from farm.doctor.symbols import Symbol
from farm.system.probe import Interpreter

# Only these libraries have CUDA's own major version in their names. cuFFT, for one, does not.
_CUDA_LIBRARY = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc)\.so\.(\d+)")
_HIP_LIBRARY = re.compile(r"libamdhip64\.so\.(\d+)")


def binary_problems(extension: Extension, interpreter: Interpreter) -> Iterator[Problem]:
    machine = interpreter.machine
    mismatches_by_file = {}
    for library in extension.libraries.values():
        try:
            # This raises for damaged kernels, which would otherwise pass for none at all.
            with suppress(UnknownTarget):
                strict_device_code(library)
            mismatches_by_file[library.path] = list(_mismatches(library, extension, interpreter))
        except ValueError:
            extension.damaged.append(library.path)
    for path in extension.damaged:
        cause = f"{extension}: {path.name} is missing or is not a whole shared library."
        yield Problem("damaged", cause, "Install it again.", package=extension.package, evidence=str(path))

    unused = set() if extension.is_known else _unused_alternatives(mismatches_by_file)
    for path, mismatches in mismatches_by_file.items():
        if path not in unused:
            for mismatch in mismatches:
                yield _problem(extension, path, mismatch, machine)
    for path, mismatch in _gpu_mismatches(extension, machine, unused):
        yield _problem(extension, path, mismatch, machine)


def _problem(extension: Extension, path: Path, mismatch: Mismatch, machine: Machine) -> Problem:
    label = f"{extension} ({path.name})" if extension.version else path.name
    return replace(mismatch_problem(label, extension.package, mismatch, machine), evidence=str(path))


def _unused_alternatives(mismatches_by_file: dict[Path, list[Mismatch]]) -> set[Path]:
    """Some packages ship a binary for each torch, CUDA or Python, and load only the one that fits."""
    working = {_without_versions(path) for path, mismatches in mismatches_by_file.items() if not mismatches}
    if not working:
        return set()
    unused = set()
    for path, mismatches in mismatches_by_file.items():
        has_working_alternative = bool(mismatches) and _without_versions(path) in working
        # Python never loads a file that is named for another Python.
        is_for_another_python = any(mismatch.axis == "python" for mismatch in mismatches)
        if has_working_alternative or is_for_another_python:
            unused.add(path)
    return unused


def _without_versions(path: Path) -> str:
    """What the alternatives have in common: `ops_cuda118.so` and `ops_cpu.so` both give `ops_.so`."""
    return re.sub(r"\d+|cpu|cuda|rocm", "", str(path))


def _mismatches(library: SharedLibrary, extension: Extension, interpreter: Interpreter) -> Iterator[Mismatch]:
    """All but the GPU, which is judged for the extension as a whole."""
    machine = interpreter.machine
    python = machine.python_minor
    suffix = re.search(r"\.cpython-3(\d+t?)", library.path.name)
    if suffix and f"3.{suffix[1]}" != str(python):
        yield Mismatch("python", f"Python 3.{suffix[1]}", f"this is Python {python}")
    glibc = library.glibc
    if glibc and machine.glibc and Minor.of(machine.glibc) < glibc:
        yield Mismatch("glibc", f"glibc {glibc} or newer", f"this system has glibc {machine.glibc}")

    of_runtime = list(_runtime_mismatches(library, machine))
    yield from of_runtime
    is_for_another_platform = any(mismatch.axis == "platform" for mismatch in of_runtime)

    symbols = list(filter(None, map(Symbol.read, library.undefined)))
    abi = next((symbol.cxx11_abi for symbol in symbols if symbol.cxx11_abi is not None), None)
    # Another ABI or platform makes symbols go missing too, so those are reported only without either.
    if abi is not None and machine.cxx11_abi is not None and abi != machine.cxx11_abi:
        yield Mismatch("abi", abi_name(abi), f"torch {machine.torch} uses {abi_name(not abi)}")
    elif symbols and not is_for_another_platform:
        yield from _symbol_mismatches(symbols, extension, interpreter)


def _runtime_mismatches(library: SharedLibrary, machine: Machine) -> Iterator[Mismatch]:
    """The libraries that a binary links tell whether it is for CUDA or ROCm, and for which major version."""
    linked = " ".join(library.needed)
    if cuda := _CUDA_LIBRARY.search(linked):
        yield from runtime_mismatches(WheelInfo(cuda_major=int(cuda[1])), machine)
        return
    runtime = machine.runtime
    platform = runtime.kind if runtime else "cpu"
    torch_build = f"built for {runtime.title}" if runtime else "a CPU build"
    installed = f"torch {machine.torch} is {torch_build}"
    hip = _HIP_LIBRARY.search(linked)
    if machine.torch and platform != "cuda" and re.search(r"lib(torch|c10)_cuda", linked):
        yield Mismatch("platform", "CUDA", installed)
    elif machine.torch and platform != "rocm" and re.search(r"lib(torch_hip|c10_hip|amdhip64)", linked):
        yield Mismatch("platform", "ROCm", installed)
    elif hip and runtime and int(hip[1]) != runtime.version.major:
        yield Mismatch("runtime", f"ROCm {hip[1]}", installed)


def _symbol_mismatches(
    needed: list[Symbol], extension: Extension, interpreter: Interpreter
) -> Iterator[Mismatch]:
    """A binary that needs a symbol which this torch lacks was built for another torch."""
    torch_exports = torch_symbols(interpreter)
    if not torch_exports:
        return  # torch's libraries were not found, so every symbol would seem to be missing.
    missing = []
    for symbol in needed:
        if any(symbol.text in exported for exported in torch_exports):
            continue
        # An extension may define names in torch's namespaces for its other binaries.
        if not any(symbol.text in library.exported for library in extension.libraries.values()):
            missing.append(symbol)
    if not missing:
        return
    ages = knowledge.general().symbol_ages
    # The best example is one that tells which torch the binary is for.
    example = next((symbol for symbol in missing if symbol.age(ages)), missing[0])
    cause = f"torch {interpreter.machine.torch} has no such {example.name}"
    if len(missing) > 1:
        cause += f", nor {len(missing) - 1} more that it needs"
    yield Mismatch("torch", example.age(ages) or "another torch", cause)


def torch_symbols(interpreter: Interpreter) -> list[set[str]]:
    """What each of torch's libraries exports."""
    # conda keeps them outside the package, so those that the import of torch loaded count too.
    files = set(interpreter.libraries)
    if interpreter.site:
        files.update(interpreter.site.glob("torch/lib/*.so"))
    exports = [_exported(file.resolve()) for file in files if TORCH_LIBRARY.match(file.name)]
    return [symbols for symbols in exports if symbols]


@cache
def _exported(file: Path) -> set[str]:
    try:
        return SharedLibrary(file).exported
    except NotALibrary:
        return set()


def _gpu_mismatches(
    extension: Extension, machine: Machine, unused: set[Path]
) -> Iterator[tuple[Path, Mismatch]]:
    is_known = extension.is_known
    code_by_file = {}
    for module, library in extension.libraries.items():
        if library.path in unused:
            continue
        code = device_code(library)
        # Other packages keep optional kernels for one GPU, such as sm90a, in a binary of their own.
        is_optional = not is_known and "." in module and all(target.suffix for target in code)
        if code and not is_optional:
            code_by_file[library.path] = code

    unsupported_by_file = {}
    for path, code in code_by_file.items():
        unsupported = tuple(gpu for gpu in machine.archs if not any(target.runs_on(gpu) for target in code))
        if unsupported:
            unsupported_by_file[path] = unsupported
        elif not is_known:
            return  # The package may well choose this binary, which runs on every GPU here.
    for path, unsupported in unsupported_by_file.items():
        targets = ", ".join(map(str, sorted(code_by_file[path])))
        cause = f"that code does not run on this machine's {join_archs(unsupported, ' and ')}"
        yield path, Mismatch("gpu", targets, cause)
