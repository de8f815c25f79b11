"""What a visitor has chosen, as read from an address and written back into one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

from farm.combos import FALLBACK, Arch, Combination, Minor, Runtime, parse_python, parse_torch, unserved
from farm.combos.channel import Channel
from farm.combos.combination import completed
from farm.errors import BadInput
from index_server.contents import IndexContents, Package, Unknown
from index_server.snippets import INSTALLERS

_AXES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "gpu": ("archs", lambda text: (Arch.parse(text),)),
    "torch": ("torch", parse_torch),
    "cuda": ("runtime", Runtime.cuda),
    "rocm": ("runtime", Runtime.rocm),
    "python": ("python", parse_python),
}


@dataclass(frozen=True)
class PickerChoice:
    package: Package
    combination: Combination
    """Its one architecture is the visitor's GPU."""
    gpu: str
    installer: str

    @classmethod
    def read(cls, library: IndexContents, query: Mapping[str, str]) -> "PickerChoice":
        """What the address leaves open is filled in so as to reach a wheel, or else a planned build."""
        query = {key: value.strip() for key, value in query.items() if value.strip()}
        if "cuda" in query and "rocm" in query:
            raise BadInput("Choose either cuda or rocm.")
        installer = "-".join(query.get("installer", "pip").lower().split())
        if installer not in INSTALLERS:
            raise BadInput(f"{installer!r} is not an installer. Choose from {', '.join(INSTALLERS)}.")
        package = library.package(query["package"]) if "package" in query else _first(library)
        given = {axis: parse(query[key]) for key, (axis, parse) in _AXES.items() if key in query}
        combination = _complete(package, given)
        return cls(package, combination, gpu_name(combination.archs[0], query.get("gpu", "")), installer)

    @property
    def channel(self) -> Channel:
        return Channel(self.combination.runtime, self.combination.archs, self.combination.torch)

    @property
    def query(self) -> dict[str, str]:
        return query_of(self.package.name, self.combination) | {"gpu": self.gpu, "installer": self.installer}


def query_of(name: str, combination: Combination) -> dict[str, str]:
    return {
        "package": name,
        "torch": str(combination.torch),
        combination.runtime.kind: str(combination.runtime.version),
        "python": str(combination.python),
        "gpu": gpu_name(combination.archs[0]),
    }


def picker_url(query: Mapping[str, str | None]) -> str:
    """Relative to the index's root."""
    return "?" + urlencode({key: value for key, value in query.items() if value})


def gpu_name(arch: Arch, typed: str = "") -> str:
    """The GPU that was typed, as we spell it, or else the best known of its architecture."""
    squeezed = "".join(typed.lower().split())
    named = [name for name in arch.gpus if name.lower().replace(" ", "").removeprefix("rtx") in squeezed]
    return max(named, key=len, default=arch.gpus[0] if arch.gpus else str(arch))


def _first(library: IndexContents) -> Package:
    if package := next(library.listed(None), None) or next(iter(library.packages.values()), None):
        return package
    raise Unknown("This index has no packages yet. Add one with `wheelfarm build` or `wheelfarm publish`.")


def _complete(package: Package, given: dict[str, Any]) -> Combination:
    for candidates in (package.built, package.buildable):
        if agreeing := [each for each in candidates if _agrees(each, given)]:
            best = max(agreeing, key=_preference)
            return replace(replace(best, archs=best.archs[-1:]), **given)
    return completed(given)


def _agrees(combination: Combination, given: dict[str, Any]) -> bool:
    runs = not unserved(given.get("archs", ()), combination.archs)
    return runs and all(getattr(combination, axis) == given[axis] for axis in given if axis != "archs")


def _preference(c: Combination) -> tuple[bool, bool, Minor, bool, bool, Combination]:
    is_default = bool(c.torch_build and c.torch_build.is_default)
    return (
        c.runtime.kind == "cuda",
        is_default,
        c.torch,
        c.python == FALLBACK.python,
        c.archs == FALLBACK.archs,
        c,
    )
