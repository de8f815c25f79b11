"""The rows of the home page. Each option is a link, so the choice is in the address and needs no script."""

from dataclasses import dataclass

from farm.combos import KNOWN_ARCHS, TORCH_BUILDS, Arch, Combination, Minor, Runtime
from farm.combos.facts import builds_of
from index_server.choice import PickerChoice, picker_url
from index_server.contents import IndexContents
from index_server.fitting import fitting_wheels
from index_server.snippets import INSTALLERS

_PACKAGES_SHOWN = 12
_COMMON_GPUS = {
    "cuda": ["V100", "T4", "A100", "RTX 3090", "L40S", "RTX 4090", "H100", "B200", "RTX 5090"],
    "rocm": ["MI100", "MI250X", "MI300X", "MI355X", "RX 7900 XTX"],
}

_Offers = dict[str, dict[str, str]]
"""Each option's label, and what it changes in the address. An empty value leaves that axis open."""


@dataclass(frozen=True)
class Option:
    label: str
    note: str
    url: str
    chosen: bool
    has_wheel: bool


def rows(library: IndexContents, choice: PickerChoice) -> dict[str, list[Option]]:
    now, package = choice.combination, choice.package
    known = {*package.built, *(build.combination for build in package.builds), now}
    offered = {
        "Package": (package.name, _packages(library, choice)),
        "PyTorch": (str(now.torch), _torches(now, known)),
        "Compute": (now.runtime.title, _runtimes(now, known)),
        "Python": (str(now.python), _pythons(now, known)),
        "GPU": (choice.gpu, _gpus(choice)),
        "Installer": (
            INSTALLERS[choice.installer],
            {name: {"installer": key} for key, name in INSTALLERS.items()},
        ),
    }

    def option(title: str, label: str, query: dict[str, str]) -> Option:
        note = str(Arch.parse(label)) if title == "GPU" else ""
        return Option(label, note, picker_url(query), label == offered[title][0], _has_wheel(library, query))

    return {
        title: [option(title, label, choice.query | changes) for label, changes in offers.items()]
        for title, (_, offers) in offered.items()
    }


def all_gpus(choice: PickerChoice) -> dict[str, list[str]]:
    kind = choice.combination.runtime.kind
    return {str(arch): arch.gpus for arch in reversed(KNOWN_ARCHS) if arch.kind == kind}


def _has_wheel(library: IndexContents, query: dict[str, str]) -> bool:
    there = PickerChoice.read(library, query)
    wheels = fitting_wheels(there.package, there.channel, there.combination.python)
    return any(not wheel.entry.yanked for wheel in wheels)


def _packages(library: IndexContents, choice: PickerChoice) -> _Offers:
    first = sorted(library.packages.values(), key=lambda each: (each is not choice.package, not each.entries))
    return {name: {"package": name} for name in sorted(each.name for each in first[:_PACKAGES_SHOWN])}


def _comes_in(torch: Minor, known: set[Combination]) -> tuple[set[Runtime], set[Minor]]:
    pairs = [(build.runtime, python) for build in builds_of(torch) for python in build.pythons]
    pairs += [(each.runtime, each.python) for each in known if each.torch == torch]
    return {runtime for runtime, _ in pairs}, {python for _, python in pairs}


def _torches(now: Combination, known: set[Combination]) -> _Offers:
    """A CUDA or Python that a torch does not come in is left open, not carried into a refusal."""
    offers = {}
    for torch in sorted({torch for torch, _ in TORCH_BUILDS} | {each.torch for each in known}):
        runtimes, pythons = _comes_in(torch, known)
        lacks = {"cuda": now.runtime not in runtimes, "python": now.python not in pythons}
        offers[str(torch)] = {"torch": str(torch)} | {key: "" for key in lacks if lacks[key]}
    return offers


def _runtimes(now: Combination, known: set[Combination]) -> _Offers:
    """Going between CUDA and ROCm leaves the GPU open, and torch too if need be."""
    runtimes, offers = _comes_in(now.torch, known)[0], {}
    for runtime in sorted(
        runtimes | {each.runtime for each in known if each.runtime.kind != now.runtime.kind}
    ):
        opened = ["cuda", "rocm", *(["gpu"] if runtime.kind != now.runtime.kind else [])]
        opened += [] if runtime in runtimes else ["torch", "python"]
        offers[runtime.title] = dict.fromkeys(opened, "") | {str(runtime.kind): str(runtime.version)}
    return offers


def _pythons(now: Combination, known: set[Combination]) -> _Offers:
    return {str(python): {"python": str(python)} for python in sorted(_comes_in(now.torch, known)[1])}


def _gpus(choice: PickerChoice) -> _Offers:
    names = dict.fromkeys([*_COMMON_GPUS[choice.combination.runtime.kind], choice.gpu])
    return {name: {"gpu": name} for name in sorted(names, key=Arch.parse)}
