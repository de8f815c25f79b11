"""A machine and one Python on it, as far as binaries care: the `--facts` format."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from farm.combos.arch import Arch, Archs
from farm.combos.facts import TORCH_BUILDS, builds_of
from farm.combos.versions import Minor, Runtime, parse_python
from farm.hashing import digest

_PROCESSORS = {"amd64": "x86_64", "x64": "x86_64", "x86-64": "x86_64", "arm64": "aarch64"}
_OPTIONAL = ("free_threaded", "torch_packager", "torch_archs", "torch_sees_gpus", "nvcc")


def _version(parse: Callable[[str], object]) -> AfterValidator:
    """Keep a version as a program reported it. Other spellings, such as `cu128`, go through `parse`."""
    return AfterValidator(lambda text: text if re.match(r"\d\d?\.\d", text) else str(parse(text)))


def _driver(text: str) -> str:
    if not re.fullmatch(r"\d{3,4}(\.\d+)*", text):
        raise ValueError(f"{text!r} is not a driver's version, such as 570.86. It is not the CUDA version.")
    return text


def _gpus(value: Any) -> Any:
    listed = value.split(",") if isinstance(value, str) else value or []
    # ROCm adds a GPU's settings to its name: gfx90a:sramecc+:xnack-.
    return [str(Arch.parse(str(gpu).split(":")[0])) for gpu in listed] if isinstance(listed, list) else listed


def _packages(versions: dict[str, str]) -> dict[str, str]:
    return {canonicalize_name(name): version for name, version in versions.items()}


class Machine(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True)

    python: Annotated[str, _version(parse_python)]
    machine: Annotated[str, AfterValidator(lambda name: _PROCESSORS.get(name.lower(), name.lower()))]
    glibc: Annotated[str, _version(Minor.of)] | None
    torch: Annotated[str, AfterValidator(str.lower), _version(Minor.of)] | None = None
    torch_cuda: Annotated[str, _version(lambda text: Runtime.cuda(text).version)] | None = None
    torch_hip: Annotated[str, _version(lambda text: Runtime.rocm(text).version)] | None = None
    cxx11_abi: bool | None = None
    driver: Annotated[str, AfterValidator(_driver)] | None = None
    gpus: Annotated[tuple[str, ...], BeforeValidator(_gpus)] = ()
    packages: Annotated[dict[str, str], AfterValidator(_packages)] = {}

    free_threaded: bool = False
    torch_packager: str | None = None
    """`conda`, whose torch has a release's version and is not that release's build."""
    torch_archs: tuple[str, ...] = ()
    """torch's own GPU code, as it lists it: `sm_90`, `compute_120`, `gfx90a`."""
    torch_sees_gpus: bool = False
    nvcc: Annotated[str, _version(lambda text: Runtime.cuda(text).version)] | None = None

    def as_facts(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={name for name in _OPTIONAL if not getattr(self, name)})

    @property
    def runtime(self) -> Runtime | None:
        """What torch was built with; nothing for a CPU build."""
        if self.torch_hip:
            return Runtime("rocm", Minor.of(self.torch_hip))
        return Runtime("cuda", Minor.of(self.torch_cuda)) if self.torch_cuda else None

    @property
    def archs(self) -> Archs:
        return tuple(sorted({Arch.parse(gpu) for gpu in self.gpus}))

    @property
    def has_release_version(self) -> bool:
        """Whether torch is called as PyTorch calls its own builds. A nightly or a container's is not."""
        if not self.torch or not self.runtime or self.torch_packager:
            return False
        try:
            version, torch = Version(self.torch), Minor.of(self.torch)
        except InvalidVersion:
            return False
        if version.is_prerelease or version.is_postrelease:
            return False
        if version.local:
            return re.fullmatch(rf"{self.runtime}(\.\d+)?", version.local) is not None
        return (torch, self.runtime) in TORCH_BUILDS or not builds_of(torch)

    @property
    def has_release_torch(self) -> bool:
        """Whether torch is one of PyTorch's own builds, with the ABI that a plain tag promises."""
        if not (self.torch and self.runtime and self.has_release_version):
            return False
        build = TORCH_BUILDS.get((Minor.of(self.torch), self.runtime))
        return build is None or self.cxx11_abi in (None, build.cxx11_abi)

    @property
    def variant(self) -> str:
        """What a tag says of a torch that is not a release build."""
        return "" if self.has_release_torch else "local" + digest([self.torch, self.cxx11_abi])[:8]

    def __str__(self) -> str:
        torch = f"torch {self.torch} ({self.runtime.title if self.runtime else 'CPU'})"
        parts = [
            f"Python {self.python}",
            torch if self.torch else "no torch",
            " and ".join(map(str, self.archs)) or "no GPU",
            self.driver and f"driver {self.driver}",
            f"glibc {self.glibc}" if self.glibc else "no glibc",
            self.machine,
        ]
        return ", ".join(filter(None, parts))
