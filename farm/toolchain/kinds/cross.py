"""`--platform aarch64` on an x86-64 machine: the managed toolchain, with compilers that make Arm code.

nvcc and gcc are x86-64 programs, and run natively. Upstream's script runs in an Arm Python with the Arm
torch, under an emulator, so all that it learns about its machine is true of the wheel's.
"""

from dataclasses import replace
from pathlib import Path

from farm.catalog import Build
from farm.combos import Combination, Minor
from farm.combos.facts import assumed_cuda
from farm.errors import Refused
from farm.fetch import conda, tools
from farm.system import process, processors
from farm.system.processors import AARCH64, X86_64
from farm.toolchain import downloaded, emulation, managed
from farm.toolchain.build_environment import BuildEnvironment, Compilers
from farm.toolchain.environments import BUILD_TOOLS
from farm.toolchain.kinds.interface import Toolchain
from farm.toolchain.provision import needs_driver, packages_for
from farm.toolchain.pythons import unpack_wheels

_GCC = 14
"""The major of conda-forge's cross compiler with which this toolchain has been run."""
_CALL_TERMINATE = Path(__file__).parents[1] / "call_terminate.cpp"
_CMAKE_FILE = "aarch64.cmake"


class CrossToolchain(Toolchain):
    @classmethod
    def serves(cls, build: Build) -> bool:
        return not processors.is_native(build.combination.platform)

    def check(self, *, untrusted: bool, shares_cache: bool) -> None:
        combination = self.build.combination
        managed.require_compilers(combination)
        if combination.runtime.version < downloaded.FIRST_ON_CONDA_FORGE:
            raise Refused(
                f"There is no cross toolchain for {combination.runtime.title}. Use CUDA 12 or newer."
            )

    def _provide(self) -> BuildEnvironment:
        release, combination = self.build.release, self.build.combination
        # torch takes gigabytes, and is slow to start under the emulator.
        with_torch = release.links_torch or bool(release.build_requires)
        requirements = [*BUILD_TOOLS, *release.build_requires]
        python = managed.environment(combination, requirements, self.build.stand_in, with_torch=with_torch)
        root = _compilers_prefix(combination)
        # Without this, CMake would take the processor from the machine, and try to run what it compiles.
        python = replace(
            python, variables=python.variables | {"CMAKE_TOOLCHAIN_FILE": str(root / _CMAKE_FILE)}
        )
        cc, cxx = downloaded.gcc_programs(root, AARCH64)
        compilers = Compilers(root / "bin" / "nvcc", cc, cxx, root / "targets" / AARCH64.cuda_target, root)
        remarks = {"cross-compiled on": X86_64.name}
        return BuildEnvironment(
            "cross", compilers, python, packages_for(release, combination), remarks=remarks
        )

    def _prepare_gate(self) -> None:
        super()._prepare_gate()
        if needs_driver(self.build.release):
            tools.driver_stub(AARCH64)


def _compilers_prefix(combination: Combination) -> Path:
    cuda = combination.runtime.version
    gcc = min(_GCC, assumed_cuda(cuda).newest_managed_gcc)
    # Not `cuda-nvcc` and `gxx_linux-aarch64`, which would also bring a gcc for x86-64.
    specs = [
        *(downloaded.cuda_pin(cuda), "cuda-nvcc-impl", "cuda-cudart-dev", "libcurand-dev"),
        *(f"gxx_impl_{AARCH64.conda}={gcc}", f"sysroot_{AARCH64.conda}={emulation.GLIBC}"),
    ]

    def adapt(root: Path) -> None:
        downloaded.forget_rpath(root)
        _add_cuda_target(root, cuda)
        _add_call_terminate(root)
        (root / _CMAKE_FILE).write_text(
            f"set(CMAKE_SYSTEM_NAME Linux)\nset(CMAKE_SYSTEM_PROCESSOR {AARCH64.name})\n"
        )

    return conda.prefix(specs, then=adapt)


def _add_cuda_target(root: Path, cuda: Minor) -> None:
    """Lay the toolkit out as NVIDIA's cross packages do. nvcc then picks this target for an Arm gcc.

    The headers are the same for both processors. The libraries are those that the Arm torch installs.
    """
    target = root / "targets" / AARCH64.cuda_target
    libraries = target / "lib"
    libraries.mkdir(parents=True)
    for name in ("bin", "include", "nvvm"):
        (target / name).symlink_to(Path("..", X86_64.cuda_target, name))
    wheels = root / "nvidia-wheels"
    unpack_wheels([f"cuda-toolkit[cudart,curand]=={cuda}.*"], AARCH64, wheels)
    for library in wheels.glob("nvidia/*/lib/lib*"):
        # The wheels have libcudart.so.13, and the linker looks for libcudart.so.
        unversioned = "".join(library.name.partition(".so")[:2])
        for name in {library.name, unversioned}:
            (libraries / name).symlink_to(Path("../../..") / library.relative_to(root))


def _add_call_terminate(root: Path) -> None:
    """Have every C++ link look in an archive with that function, before it looks in libstdc++."""
    _, cxx = downloaded.gcc_programs(root, AARCH64)
    env = process.clean_environment(root / "bin")

    def run(*command: str | Path) -> str:
        return process.output_of(command, doing="set up the cross compiler", cwd=root, env=env).strip()

    library = Path(run(cxx, "-print-file-name=libstdc++.so"))
    run(cxx, "-O2", "-fPIC", "-c", _CALL_TERMINATE, "-o", "call_terminate.o")
    run(f"{AARCH64.triple}-ar", "rcsD", library.with_name("libstdc++_private.a"), "call_terminate.o")
    (root / "call_terminate.o").unlink()
    # A linker script takes the library's place, as glibc's libc.so does.
    library.rename(library.with_name("libstdc++_shared.so"))
    library.write_text("INPUT(-lstdc++_private -lstdc++_shared)\n")
