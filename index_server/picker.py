"""The rows of the home page. Each option is a link, so the choice is in the address and needs no script."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from farm.combos import KNOWN_ARCHS, TORCH_BUILDS, Arch, Combination, Minor, Runtime
from farm.combos.facts import builds_of
from index_server.choice import Choice, built, gpu_name, picker_url
from index_server.library import Library, Package
from index_server.snippets import INSTALLERS

_PACKAGES_SHOWN = 12
_COMMON_GPUS = {
    "cuda": ["V100", "T4", "A100", "RTX 3090", "L40S", "RTX 4090", "H100", "B200", "RTX 5090"],
    "rocm": ["MI100", "MI250X", "MI300X", "MI355X", "RX 7900 XTX"],
}


@dataclass(frozen=True)
class Option:
    label: str
    url: str
    chosen: bool
    has_wheel: bool | None
    note: str = ""


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    options: list[Option]


def rows(library: Library, choice: Choice) -> list[Row]:
    now = choice.combination
    known = {*built(choice.package), *(build.combination for build in choice.package.builds), now}
    torches = {torch for torch, _ in TORCH_BUILDS} | {each.torch for each in known}
    runtimes = {build.runtime for build in builds_of(now.torch)}
    runtimes |= {each.runtime for each in known if each.torch == now.torch or each.runtime.kind == "rocm"}
    pythons = {python for build in builds_of(now.torch) for python in build.pythons}
    pythons |= {each.python for each in known if each.torch == now.torch}
    return [
        Row("package", "Package", [_package(choice, each) for each in _packages(library, choice)]),
        Row("torch", "PyTorch", [_torch(choice, each, known) for each in sorted(torches)]),
        Row("runtime", "Compute", [_runtime(choice, each) for each in sorted(runtimes)]),
        Row("python", "Python", [_python(choice, each) for each in sorted(pythons)]),
        Row("gpu", "GPU", [_gpu(choice, name) for name in _gpus(choice)]),
        Row("installer", "Installer", [_installer(choice, each) for each in INSTALLERS]),
    ]


def all_gpus(choice: Choice) -> dict[str, list[str]]:
    family = "sm" if choice.combination.runtime.kind == "cuda" else "gfx"
    return {str(arch): arch.gpus for arch in reversed(KNOWN_ARCHS) if arch.family == family}


def _has_wheel(package: Package, choice: Choice, **moved: Any) -> bool:
    other = replace(choice, combination=replace(choice.combination, **moved))
    channel, python = other.channel, other.combination.python
    if not any(map(channel.lists, package.tags)):
        return False
    return any(python in wheel.pythons and not wheel.entry.yanked for wheel in package.listed(channel))


def _url(choice: Choice, **changes: str | None) -> str:
    return picker_url(choice.query | changes)


def _packages(library: Library, choice: Choice) -> list[Package]:
    first = sorted(library.packages.values(), key=lambda each: (each is not choice.package, not each.entries))
    return sorted(first[:_PACKAGES_SHOWN], key=lambda package: package.name)


def _package(choice: Choice, package: Package) -> Option:
    url = _url(choice, package=package.name)
    return Option(package.name, url, package is choice.package, _has_wheel(package, choice))


def _torch(choice: Choice, torch: Minor, known: Iterable[Combination]) -> Option:
    """A CUDA or Python that this torch does not come in is left open, not carried into a refusal."""
    now = choice.combination
    exists = [(build.runtime, python) for build in builds_of(torch) for python in build.pythons]
    exists += [(each.runtime, each.python) for each in known if each.torch == torch]
    changes: dict[str, str | None] = {"torch": str(torch)}
    if now.runtime.kind == "cuda" and all(runtime != now.runtime for runtime, _ in exists):
        changes["cuda"] = None
    if all(python != now.python for _, python in exists):
        changes["python"] = None
    has_wheel = any(each.torch == torch for each in built(choice.package))
    return Option(str(torch), _url(choice, **changes), torch == now.torch, has_wheel)


def _runtime(choice: Choice, runtime: Runtime) -> Option:
    now = choice.combination.runtime
    changes: dict[str, str | None] = {"cuda": None, "rocm": None, runtime.kind: str(runtime.version)}
    changes |= {} if runtime.kind == now.kind else {"gpu": None}
    has_wheel = any(
        (each.torch, each.runtime) == (choice.combination.torch, runtime) for each in built(choice.package)
    )
    return Option(runtime.title, _url(choice, **changes), runtime == now, has_wheel)


def _python(choice: Choice, python: Minor) -> Option:
    has_wheel = _has_wheel(choice.package, choice, python=python)
    return Option(
        str(python), _url(choice, python=str(python)), python == choice.combination.python, has_wheel
    )


def _gpus(choice: Choice) -> list[str]:
    names = dict.fromkeys([*_COMMON_GPUS[choice.combination.runtime.kind], choice.gpu])
    return sorted(names, key=Arch.parse)


def _gpu(choice: Choice, name: str) -> Option:
    arch = Arch.parse(name)
    has_wheel = _has_wheel(choice.package, choice, archs=(arch,))
    return Option(gpu_name(arch, name), _url(choice, gpu=name), name == choice.gpu, has_wheel, str(arch))


def _installer(choice: Choice, key: str) -> Option:
    return Option(INSTALLERS[key], _url(choice, installer=key), key == choice.installer, None)
