"""The compatibility tables as values."""

from dataclasses import dataclass

from farm.combos.arch import Arch
from farm.combos.data import DATA
from farm.combos.versions import Minor, Runtime

_OLD_ABI_GCC = 9
"""The gcc that built every torch with the pre-C++11 ABI."""


@dataclass(frozen=True)
class Cuda:
    """A release of the CUDA toolkit. `facts.toml` explains the fields."""

    version: Minor
    newest_gcc: int
    newest_managed_gcc: int
    least_driver: int
    oldest: Arch
    newest: Arch
    lacks: frozenset[Arch]
    is_managed: bool

    def compiles_for(self, arch: Arch) -> bool:
        return self.oldest <= arch <= self.newest and arch not in self.lacks


@dataclass(frozen=True)
class TorchBuild:
    """One of PyTorch's own builds of a release."""

    torch: Minor
    runtime: Runtime
    version: str
    pythons: tuple[Minor, ...]
    is_default: bool
    """Whether a plain `pip install torch` gives this build."""
    cxx11_abi: bool
    glibc: Minor
    gcc: int
    """The gcc major that a managed toolchain uses."""
    cxx_std: int
    oldest_gpu: Arch
    runtime_package: str
    """What provides libcudart under its own name, if this torch may not."""

    @property
    def index(self) -> str | None:
        """Where it is published, if not on the default index."""
        return None if self.is_default else self.runtime.torch_index

    @property
    def requirement(self) -> str:
        # `==` would also take a build with a local version, which is for another CUDA.
        return f"torch==={self.version}" if self.is_default else f"torch=={self.version}+{self.runtime}"


def _cuda(version: str) -> Cuda:
    row = DATA["cuda"][version]
    return Cuda(
        version=Minor.of(version),
        newest_gcc=row["gcc"],
        newest_managed_gcc=row.get("managed_gcc", row["gcc"]),
        least_driver=row["driver"],
        oldest=Arch.parse(row["oldest"]),
        newest=Arch.parse(row["newest"]),
        lacks=frozenset(map(Arch.parse, row.get("lacks", []))),
        is_managed=row.get("managed", True),
    )


CUDAS: dict[Minor, Cuda] = {Minor.of(version): _cuda(version) for version in DATA["cuda"]}


def _pythons_between(first: str, last: str) -> tuple[Minor, ...]:
    return tuple(Minor(3, minor) for minor in range(Minor.of(first).minor, Minor.of(last).minor + 1))


def _torch_build(torch: str, cuda: str) -> TorchBuild:
    row, toolkit = DATA["torch"]["release"][torch], CUDAS[Minor.of(cuda)]
    old_abi = cuda in row.get("old_abi", [])
    return TorchBuild(
        torch=Minor.of(torch),
        runtime=Runtime.cuda(cuda),
        version=row["version"],
        pythons=_pythons_between(*row["python"]),
        is_default=cuda == row["default"],
        cxx11_abi=not old_abi,
        glibc=Minor(2, 17) if old_abi else Minor(2, 28),
        gcc=_OLD_ABI_GCC if old_abi else min(row["gcc"], toolkit.newest_managed_gcc),
        runtime_package=row.get("runtime", "").format(major=toolkit.version.major),
        cxx_std=row.get("cxx_std", 17),
        oldest_gpu=Arch.parse(row.get("oldest_gpu", {}).get(cuda, str(toolkit.oldest))),
    )


TORCH_BUILDS: dict[tuple[Minor, Runtime], TorchBuild] = {
    (Minor.of(torch), Runtime.cuda(cuda)): _torch_build(torch, cuda)
    for torch, row in DATA["torch"]["release"].items()
    for cuda in row["cuda"]
}


def builds_of(torch: Minor) -> list[TorchBuild]:
    return [build for build in TORCH_BUILDS.values() if build.torch == torch]


def _published() -> dict[tuple[Minor, Runtime], tuple[Minor, ...]]:
    pythons = {pair: build.pythons for pair, build in TORCH_BUILDS.items()}
    for torch, (first_python, last_python, *rocms) in DATA["torch"]["rocm"].items():
        for rocm in rocms:
            pythons[Minor.of(torch), Runtime.rocm(rocm)] = _pythons_between(first_python, last_python)
    return pythons


PUBLISHED = _published()
"""The Pythons of each of PyTorch's builds, for CUDA and for ROCm."""

FIRST_ROCM = {Arch.parse(arch): Minor.of(version) for arch, version in DATA["rocm"]["first"].items()}
