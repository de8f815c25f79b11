"""A machine and one Python on it, as far as binaries care: the `--facts` format."""

from packaging.version import InvalidVersion, Version
from pydantic import BaseModel, ConfigDict

from farm.combos.arch import Arch, Archs
from farm.combos.facts import TORCH_BUILDS
from farm.combos.versions import Minor, Runtime


class Machine(BaseModel):
    model_config = ConfigDict(frozen=True)

    python: str
    machine: str
    glibc: str | None
    torch: str | None = None
    torch_cuda: str | None = None
    torch_hip: str | None = None
    cxx11_abi: bool | None = None
    driver: str | None = None
    gpus: tuple[str, ...] = ()
    packages: dict[str, str] = {}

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
    def has_release_torch(self) -> bool:
        """Whether torch is one of PyTorch's own builds, with the ABI that a plain tag promises."""
        if not self.torch or not self.runtime:
            return False
        try:
            version = Version(self.torch)
        except InvalidVersion:
            return False
        build = TORCH_BUILDS.get((Minor.of(self.torch), self.runtime))
        is_final = not (version.is_prerelease or version.is_postrelease)
        is_ours = version.local in (None, str(self.runtime))
        return build is not None and is_final and is_ours and self.cxx11_abi == build.cxx11_abi
