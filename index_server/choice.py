"""What a visitor has chosen, as read from an address and written back into one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

from farm.combos import FALLBACK, Arch, Combination, Machine, Minor, Runtime, parse_python
from farm.combos.arch import comes_only_with_arm
from farm.combos.channel import Channel
from farm.combos.combination import AXES, completed
from farm.combos.fit import mismatches
from farm.combos.processors import DEFAULT_PROCESSOR, parse_processor
from farm.combos.versions import parse_torch_build
from farm.combos.wheel_info import WheelInfo
from farm.errors import BadInput
from index_server.contents import IndexContents, Package, Unknown, combination_of
from index_server.snippets import INSTALLERS


@dataclass(frozen=True)
class PickerChoice:
    package: Package
    combination: Combination
    """Its one architecture is the visitor's GPU."""
    gpu: str
    """The GPU's name, such as RTX 4090."""
    installer: str
    processor: str = DEFAULT_PROCESSOR

    @classmethod
    def read(cls, contents: IndexContents, query: Mapping[str, str]) -> "PickerChoice":
        """What the address leaves open is filled in so as to reach a wheel, or else a planned build."""
        query = {key: value.strip() for key, value in query.items() if value.strip()}
        installer = _installer(query.get("installer", "pip"))
        given = _given_axes(query)
        package = contents.package(query["package"]) if "package" in query else _first_package(contents)
        processor = DEFAULT_PROCESSOR
        if "platform" in query:
            processor = parse_processor(query["platform"])
        elif "archs" in given:
            processor = _processor_of(gpu_name(given["archs"][0], query["gpu"]))
        combination = replace(_complete(package, given, processor), platform=processor)
        gpu = gpu_name(combination.archs[0], query.get("gpu", ""))
        return cls(package, combination, gpu, installer, processor)

    @property
    def channel(self) -> Channel:
        return Channel.of(self.combination)

    @property
    def machine(self) -> Machine:
        return self.combination.as_machine(self.processor)

    @property
    def query(self) -> dict[str, str]:
        query = query_of(self.package.name, self.combination, self.processor, self.gpu)
        return query | {"installer": self.installer}


def query_of(
    name: str, combination: Combination, processor: str = DEFAULT_PROCESSOR, gpu: str = ""
) -> dict[str, str]:
    gpu = gpu or gpu_name(combination.archs[0])
    query = {
        "package": name,
        "torch": str(combination.torch),
        combination.runtime.kind: str(combination.runtime.version),
        "python": str(combination.python),
        "gpu": gpu,
    }
    # Left out where the GPU implies it, so that choosing another GPU can change it too.
    if processor != _processor_of(gpu):
        query["platform"] = processor
    return query


def picker_url(query: Mapping[str, str | None]) -> str:
    """Relative to the index's root."""
    return "?" + urlencode({key: value for key, value in query.items() if value})


def gpu_name(arch: Arch, typed: str = "") -> str:
    """The GPU that was typed, as we spell it, or else the best known of its architecture."""
    typed = "".join(typed.lower().split())
    named = [name for name in arch.gpus if name.lower().replace(" ", "").removeprefix("rtx") in typed]
    if named:
        return max(named, key=len)  # "GH200" also contains "H200"
    return arch.gpus[0] if arch.gpus else str(arch)


def _processor_of(gpu: str) -> str:
    return "aarch64" if comes_only_with_arm(gpu) else DEFAULT_PROCESSOR


def _installer(text: str) -> str:
    installer = "-".join(text.lower().split())
    if installer not in INSTALLERS:
        raise BadInput(f"{installer!r} is not an installer. Choose from {', '.join(INSTALLERS)}.")
    return installer


def _given_axes(query: Mapping[str, str]) -> dict[str, Any]:
    """The fields of a `Combination` that the address decides."""
    if "cuda" in query and "rocm" in query:
        raise BadInput("Choose either cuda or rocm.")
    given: dict[str, Any] = {}
    if "gpu" in query:
        given["archs"] = (Arch.parse(query["gpu"]),)
    if "python" in query:
        given["python"] = parse_python(query["python"])
    if "cuda" in query:
        given["runtime"] = Runtime.cuda(query["cuda"])
    if "rocm" in query:
        given["runtime"] = Runtime.rocm(query["rocm"])
    if "torch" in query:
        given["torch"], implied = parse_torch_build(query["torch"])
        if implied and given.setdefault("runtime", implied) != implied:
            raise BadInput(
                f"torch {given['torch']}+{implied} is for {implied.title}, not {given['runtime'].title}. "
                "Give only one of the two."
            )
    return given


def _first_package(contents: IndexContents) -> Package:
    """One that has wheels, if any has."""
    package = next(contents.listed(None), None) or next(iter(contents.packages.values()), None)
    if not package:
        raise Unknown(
            "This index has no packages yet. Add one with `wheelfarm build` or `wheelfarm publish`."
        )
    return package


def _complete(package: Package, given: dict[str, Any], processor: str) -> Combination:
    if len(given) == len(AXES):
        return Combination(**given)
    listed = (wheel.info for wheel in package.wheels if wheel.info.is_available)
    # A matrix has hundreds of builds, so most are dropped before their names are read.
    planned = (
        WheelInfo.named(build.filename, build.combination.torch)
        for build in package.builds
        if build.combination.platform == processor
        and _has_versions(build.combination, given)
        and not build.obstacle
    )
    for wheels in (listed, planned):
        if reachable := _reachable(wheels, given, processor):
            preferred = max(reachable, key=_preference)
            # Of a wheel for several GPUs, the newest stands for the visitor's.
            with_one_gpu = replace(preferred, archs=preferred.archs[-1:])
            return replace(with_one_gpu, **given)
    return completed(given | {"platform": processor})


def _has_versions(combination: Combination, given: dict[str, Any]) -> bool:
    return all(getattr(combination, axis) == value for axis, value in given.items() if axis != "archs")


def _reachable(wheels: Iterable[WheelInfo], given: dict[str, Any], processor: str) -> list[Combination]:
    """The combinations of those wheels that have the given versions, and run on the given hardware."""
    hardware = Machine.described(gpus=given.get("archs", ()), processor=processor)
    reachable = []
    for wheel in wheels:
        combination = combination_of(wheel)
        if not combination or not _has_versions(combination, given):
            continue
        if not mismatches(wheel, hardware):
            reachable.append(combination)
    return reachable


def _preference(combination: Combination) -> tuple[bool, bool, Minor, bool, bool, Combination]:
    """Highest for what most visitors have: the newest torch that a plain `pip install torch` gives."""
    torch_build = combination.torch_build
    return (
        combination.runtime.kind == "cuda",
        bool(torch_build and torch_build.is_default),
        combination.torch,
        combination.python == FALLBACK.python,
        combination.archs == FALLBACK.archs,
        combination,
    )
