"""An environment's extensions, whoever built them, and what their binaries say against this machine."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from farm.binaries.device_code import UnknownTarget, device_code, strict_device_code
from farm.binaries.elf import NotALibrary, SharedLibrary
from farm.combos import Machine, Minor, join_archs
from farm.combos.fit import Mismatch, abi_name, runtime_mismatches
from farm.combos.wheel_info import WheelInfo
from farm.doctor import knowledge
from farm.doctor.checks import misfit_finding
from farm.doctor.problem import Problem
from farm.doctor.symbols import Symbol
from farm.doctor.versions import is_ours
from farm.system.probe import Distribution, Interpreter

TORCH_AND_ITS_PARTS = re.compile(r"torch$|nvidia-|cuda-|(pytorch-)?triton")
_TORCH_LIBRARY = re.compile(r"lib(torch(_cpu|_cuda\w*|_hip|_python)?|c10(_cuda|_hip)?)\.so")
# The libraries whose own major is CUDA's.
_CUDA_LIBRARY = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc)\.so\.(\d+)")


@dataclass
class Extension:
    """One installed distribution, or a binary that belongs to none."""

    name: str
    package: str
    version: str
    libraries: dict[str, SharedLibrary] = field(default_factory=dict)
    damaged: list[Path] = field(default_factory=list)

    @property
    def is_known(self) -> bool:
        """Whether it is of a recipe or has a tag of ours, so that each binary is there to be used."""
        return self.package in knowledge.packages() or is_ours(self.version)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


def find_extensions(distributions: dict[str, Distribution]) -> list[Extension]:
    found = (_read(name, each) for name, each in distributions.items() if not TORCH_AND_ITS_PARTS.match(name))
    return [extension for extension in found if extension.libraries or extension.is_known]


def _read(name: str, distribution: Distribution) -> Extension:
    module = name.partition(".")[0]
    package = knowledge.family(name) if distribution.version else knowledge.providers().get(module, module)
    extension = Extension(name, package, distribution.version)
    is_known = extension.is_known
    for module, path in distribution.binaries.items():
        try:
            library = SharedLibrary(path)
            if is_known or _is_for_torch(module, library):
                extension.libraries[module] = library
        except NotALibrary:
            extension.damaged += [path] if is_known else []
    return extension


def _is_for_torch(module: str, library: SharedLibrary) -> bool:
    has_kernels = library.section(".nv_fatbin") or library.section(".hip_fatbin")
    return any(map(_TORCH_LIBRARY.match, library.needed)) or ("." not in module and bool(has_kernels))


def binary_findings(extension: Extension, found: Interpreter) -> Iterator[Problem]:
    machine, faults = found.machine, {}
    for library in extension.libraries.values():
        try:
            # Raises for damaged kernels, which would otherwise pass for none at all.
            with suppress(UnknownTarget):
                strict_device_code(library)
            faults[library.path] = list(_faults(library, extension, found))
        except ValueError:
            extension.damaged.append(library.path)
    for path in extension.damaged:
        cause = f"{extension}: {path.name} is missing or is not a whole shared library."
        yield Problem("damaged", cause, "Install it again.", package=extension.package, evidence=str(path))
    spare = set() if extension.is_known else _spare(faults)
    blamed = [(path, fault) for path, each in faults.items() if path not in spare for fault in each]
    for path, fault in [*blamed, *_gpu_faults(extension, machine, spare)]:
        subject = f"{extension} ({path.name})" if extension.version else path.name
        yield replace(misfit_finding(subject, extension.package, fault, machine), evidence=str(path))


def _spare(faults: dict[Path, list[Mismatch]]) -> set[Path]:
    """Some packages ship a binary for each torch, CUDA or Python, and load the one that suits."""
    unnumbered = {path: re.sub(r"\d+|cpu|cuda|rocm", "", str(path)) for path in faults}
    sound = {unnumbered[path] for path, each in faults.items() if not each}
    unloaded = {path for path, each in faults.items() if any(fault.axis == "python" for fault in each)}
    passed_over = {path for path, each in faults.items() if each and unnumbered[path] in sound}
    return passed_over | (unloaded if sound else set())


def _faults(library: SharedLibrary, extension: Extension, found: Interpreter) -> Iterator[Mismatch]:
    machine = found.machine
    python = Minor.of(machine.python)
    if (built := re.search(r"\.cpython-3(\d+)", library.path.name)) and int(built[1]) != python.minor:
        yield Mismatch("python", f"Python 3.{built[1]}", f"this is Python {python}")
    if (glibc := library.glibc) and machine.glibc and Minor.of(machine.glibc) < glibc:
        yield Mismatch("glibc", f"glibc {glibc} or newer", f"this system has glibc {machine.glibc}")
    runtime = list(_runtime_faults(library, machine))
    yield from runtime
    symbols = [symbol for text in library.undefined if (symbol := Symbol.read(text))]
    abi = next((symbol.cxx11_abi for symbol in symbols if symbol.cxx11_abi is not None), None)
    if abi is not None and machine.cxx11_abi not in (None, abi):
        yield Mismatch("abi", abi_name(abi), f"torch {machine.torch} uses {abi_name(not abi)}")
    elif symbols and not any(fault.axis == "platform" for fault in runtime):
        yield from _symbol_faults(symbols, extension, found)


def _runtime_faults(library: SharedLibrary, machine: Machine) -> Iterator[Mismatch]:
    needs, kind = " ".join(library.needed), machine.runtime and machine.runtime.kind
    build = f"built for {machine.runtime.title}" if machine.runtime else "a CPU build"
    has = f"torch {machine.torch} is {build}"
    hip = re.search(r"libamdhip64\.so\.(\d+)", needs)
    if cuda := _CUDA_LIBRARY.search(needs):
        yield from runtime_mismatches(WheelInfo(cuda_major=int(cuda[1])), machine)
    elif machine.torch and kind != "cuda" and re.search(r"lib(torch|c10)_cuda", needs):
        yield Mismatch("platform", "CUDA", has)
    elif machine.torch and kind != "rocm" and re.search(r"lib(torch_hip|c10_hip|amdhip64)", needs):
        yield Mismatch("platform", "ROCm", has)
    elif hip and machine.runtime and int(hip[1]) != machine.runtime.version.major:
        yield Mismatch("runtime", f"ROCm {hip[1]}", has)


def _symbol_faults(symbols: list[Symbol], extension: Extension, found: Interpreter) -> Iterator[Mismatch]:
    offered = torch_symbols(found)
    missing = [symbol for symbol in symbols if offered and not any(symbol.text in each for each in offered)]
    missing = [s for s in missing if not any(s.text in own.exported for own in extension.libraries.values())]
    if missing:
        ages = knowledge.general().symbol_ages
        telling = next((symbol for symbol in missing if symbol.age(ages)), missing[0])
        more = f", nor {len(missing) - 1} more that it needs" if len(missing) > 1 else ""
        lack = f"torch {found.machine.torch} has no such {telling.name}{more}"
        yield Mismatch("torch", telling.age(ages) or "another torch", lack)


def torch_symbols(found: Interpreter) -> list[set[str]]:
    """What each of torch's libraries exports. conda's lie outside the package, where only an import shows."""
    files = {*found.libraries, *(found.site.glob("torch/lib/*.so") if found.site else ())}
    return list(
        filter(None, (_exported(file.resolve()) for file in files if _TORCH_LIBRARY.match(file.name)))
    )


@cache
def _exported(file: Path) -> set[str]:
    with suppress(NotALibrary):
        return SharedLibrary(file).exported
    return set()


def _gpu_faults(extension: Extension, machine: Machine, spare: set[Path]) -> Iterator[tuple[Path, Mismatch]]:
    used = [each for each in extension.libraries.values() if each.path not in spare]
    codes = {each.path: code for each in used if (code := device_code(each))}
    if not extension.is_known:  # other packages keep optional kernels for one GPU in a binary of their own
        inner = {each.path for module, each in extension.libraries.items() if "." in module}
        codes = {p: code for p, code in codes.items() if p not in inner or not all(c.suffix for c in code)}
    lacking = {
        path: tuple(gpu for gpu in machine.archs if not any(each.runs_on(gpu) for each in code))
        for path, code in codes.items()
    }
    if extension.is_known or all(lacking.values()):
        for path, gpus in lacking.items():
            if gpus:
                cause = f"that code does not run on this machine's {join_archs(gpus, ' and ')}"
                yield path, Mismatch("gpu", ", ".join(map(str, sorted(codes[path]))), cause)
