"""The rows of the home page. Each option is a link, so the choice is in the address and needs no script."""

from dataclasses import dataclass

from farm.combos import KNOWN_ARCHS, Arch, Combination, Minor, Runtime
from farm.combos.arch import comes_only_with_arm
from farm.combos.facts import builds_for, builds_of
from farm.combos.processors import DEFAULT_PROCESSOR, PROCESSORS
from index_server.choice import PickerChoice, picker_url
from index_server.contents import IndexContents, Package
from index_server.fitting import fitting_wheels
from index_server.snippets import INSTALLERS

_PACKAGES_SHOWN = 12
_COMMON_GPUS = {
    "cuda": ["V100", "T4", "A100", "RTX 3090", "L40S", "RTX 4090", "H100", "B200", "RTX 5090"],
    "rocm": ["MI100", "MI250X", "MI300X", "MI355X", "RX 7900 XTX"],
}

_Changes = dict[str, dict[str, str]]
"""Each option's label, and what it changes in the address. An empty value leaves that axis open."""


@dataclass(frozen=True)
class Option:
    label: str
    note: str
    url: str
    chosen: bool
    has_wheel: bool


def rows(contents: IndexContents, choice: PickerChoice) -> dict[str, list[Option]]:
    package, current = choice.package, choice.combination
    of_any_processor = {*package.built, *(build.combination for build in package.builds), current}
    known = {combination for combination in of_any_processor if combination.platform == current.platform}

    def row(chosen: str, changes: _Changes, *, is_of_gpus: bool = False) -> list[Option]:
        options = []
        for label, change in changes.items():
            query = choice.query | change
            note = str(Arch.parse(label)) if is_of_gpus else ""
            options.append(
                Option(label, note, picker_url(query), label == chosen, _has_wheel(contents, query))
            )
        return options

    by_title = {
        "Package": row(package.name, _packages(contents, package)),
        "PyTorch": row(str(current.torch), _torches(current, known)),
        "Compute": row(current.runtime.title, _runtimes(current, known)),
        "Python": row(str(current.python), _pythons(current, known)),
        "GPU": row(choice.gpu, _gpus(choice), is_of_gpus=True),
    }
    # Nearly everyone has x86-64, so the row appears only where there is something to choose.
    processors = package.processors | {combination.platform for combination in of_any_processor}
    if processors & set(PROCESSORS) != {DEFAULT_PROCESSOR}:
        by_title["Processor"] = row(choice.processor, _processors(choice))
    installers = {label: {"installer": key} for key, label in INSTALLERS.items()}
    by_title["Installer"] = row(INSTALLERS[choice.installer], installers)
    return by_title


def all_gpus(choice: PickerChoice) -> dict[str, list[str]]:
    kind = choice.combination.runtime.kind
    return {str(arch): arch.gpus for arch in reversed(KNOWN_ARCHS) if arch.kind == kind}


def _has_wheel(contents: IndexContents, query: dict[str, str]) -> bool:
    choice = PickerChoice.read(contents, query)
    wheels = fitting_wheels(choice.package, choice.channel, choice.combination.python, choice.processor)
    return any(wheel.info.is_available for wheel in wheels)


def _packages(contents: IndexContents, chosen: Package) -> _Changes:
    """The chosen one, then those with wheels, as far as there is room. The rest are listed further down."""
    by_relevance = sorted(
        contents.packages.values(), key=lambda package: (package is not chosen, not package.entries)
    )
    names = sorted(package.name for package in by_relevance[:_PACKAGES_SHOWN])
    return {name: {"package": name} for name in names}


def _runtimes_of(torch: Minor, platform: str, known: set[Combination]) -> set[Runtime]:
    published = {build.runtime for build in builds_of(torch, platform)}
    return published | {combination.runtime for combination in known if combination.torch == torch}


def _pythons_of(torch: Minor, platform: str, known: set[Combination]) -> set[Minor]:
    published = {python for build in builds_of(torch, platform) for python in build.all_pythons}
    return published | {combination.python for combination in known if combination.torch == torch}


def _torches(current: Combination, known: set[Combination]) -> _Changes:
    """A CUDA or Python that a torch does not come in is left open, not carried into a refusal."""
    torches = {build.torch for build in builds_for(current.platform)} | {
        combination.torch for combination in known
    }
    changes = {}
    for torch in sorted(torches):
        change = {"torch": str(torch)}
        if current.runtime not in _runtimes_of(torch, current.platform, known):
            change["cuda"] = ""
        if current.python not in _pythons_of(torch, current.platform, known):
            change["python"] = ""
        changes[str(torch)] = change
    return changes


def _runtimes(current: Combination, known: set[Combination]) -> _Changes:
    """Going between CUDA and ROCm leaves the GPU open, and torch too if need be."""
    of_this_torch = _runtimes_of(current.torch, current.platform, known)
    of_other_kind = {other.runtime for other in known if other.runtime.kind != current.runtime.kind}
    changes = {}
    for runtime in sorted(of_this_torch | of_other_kind):
        change = {"cuda": "", "rocm": ""}
        change[runtime.kind] = str(runtime.version)
        if runtime.kind != current.runtime.kind:
            change["gpu"] = ""
        if runtime not in of_this_torch:
            change |= {"torch": "", "python": ""}
        changes[runtime.title] = change
    return changes


def _pythons(current: Combination, known: set[Combination]) -> _Changes:
    return {
        str(python): {"python": str(python)}
        for python in sorted(_pythons_of(current.torch, current.platform, known))
    }


def _processors(choice: PickerChoice) -> _Changes:
    """A GPU that comes only with Arm is left open on the way to x86-64."""
    changes = {name: {"platform": name} for name in PROCESSORS}
    if comes_only_with_arm(choice.gpu):
        changes[DEFAULT_PROCESSOR]["gpu"] = ""
    return changes


def _gpus(choice: PickerChoice) -> _Changes:
    names = dict.fromkeys([*_COMMON_GPUS[choice.combination.runtime.kind], choice.gpu])
    return {name: {"gpu": name} for name in sorted(names, key=Arch.parse)}
