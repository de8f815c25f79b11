"""Which compilers build for a machine's own torch: its own where they suit, and else downloaded ones.

Choosing downloads nothing, since a plan must know the choice too.
"""

from dataclasses import dataclass
from pathlib import Path

from farm.combos import TORCH_BUILDS, Machine, Minor, Runtime, TorchBuild
from farm.combos.facts import assumed_cuda, cuda_release
from farm.errors import FarmError, Refused
from farm.fetch import tools
from farm.toolchain import downloaded, host_compilers
from farm.toolchain.build_environment import Compilers
from farm.toolchain.host_compilers import INSTEAD, OwnGcc, OwnToolkit

# From this release on, torch's headers stop with an error under an older gcc.
_NEEDS_GCC_9 = Minor(2, 2)
_FIRST_GCC_WITH_CXX_20 = 10
# By glibc, the newest gcc whose libstdc++ the manylinux tag of that glibc allows.
_GCC_OF_GLIBC = {Minor(2, 39): 14, Minor(2, 35): 12, Minor(2, 34): 11, Minor(2, 31): 10}
_OLD_SYSROOT, _SYSROOT = Minor(2, 17), Minor(2, 28)


@dataclass(frozen=True)
class CompilerChoice:
    runtime: Runtime
    machine: Machine
    toolkit: OwnToolkit | None
    """The machine's nvcc or hipcc. None if one is to be downloaded."""
    gcc: OwnGcc | None
    """The machine's gcc. None if one is to be downloaded."""
    refusals: tuple[str, ...] = ()
    """Why the machine's own do not serve. The first line of each is the cause, and the rest is advice."""

    @property
    def gcc_major(self) -> int:
        return self.gcc.major if self.gcc else _gcc_to_download(self.machine, self.runtime)

    @property
    def sysroot(self) -> Minor:
        """The glibc that a downloaded gcc builds for: torch's, and never a newer one than the machine's."""
        if Minor.of(self.machine.glibc or "") < _SYSROOT:
            return _OLD_SYSROOT
        return _closest_release(self.machine).glibc

    @property
    def downloads(self) -> list[str]:
        """The compilers that are not the machine's own."""
        return [name for name, own in (("nvcc", self.toolkit), ("gcc", self.gcc)) if not own]

    @property
    def notice(self) -> str | None:
        """What the user is told, if any compiler is downloaded."""
        if not self.downloads:
            return None
        titles = {"nvcc": f"nvcc {self.runtime.version}", "gcc": f"gcc {self.gcc_major}"}
        taken = " and ".join(titles[name] for name in self.downloads)
        causes = " ".join(refusal.splitlines()[0] for refusal in self.refusals)
        return f"using a downloaded {taken} with this machine's Python and torch. {causes}"

    def provide(self) -> Compilers:
        if self.toolkit and self.gcc:
            is_rocm = self.runtime.kind == "rocm"
            return Compilers(
                self.toolkit.program, self.gcc.cc, self.gcc.cxx, self.toolkit.home, None, is_rocm
            )
        fetched = self._download()
        nvcc, cuda = (
            (self.toolkit.program, self.toolkit.home) if self.toolkit else (fetched.nvcc, fetched.cuda)
        )
        if self.gcc:
            return Compilers(nvcc, self.gcc.cc, self.gcc.cxx, cuda)
        return Compilers(nvcc, fetched.cc, fetched.cxx, cuda, fetched.gcc_root)

    def _download(self) -> Compilers:
        """Both come in one prefix, which is the managed toolchain's wherever the versions agree."""
        gcc = _gcc_to_download(self.machine, self.runtime)
        try:
            fetched = downloaded.compilers(self.runtime.version, gcc, self.sysroot, may_be_offline=True)
            tools.cuobjdump()  # for the gate, since the machine's own may be of an older CUDA
        except FarmError as error:
            lines = [
                *self.refusals,
                f"Downloading {' and '.join(self.downloads)} instead has failed.",
                str(error),
            ]
            message = "\n".join(lines)
            if not self.machine.has_release_torch:  # then the managed toolchain is no way out
                message = message.replace(f", {INSTEAD}", "")
            raise Refused(message) from None
        return fetched


def choose(machine: Machine, kind: str, torchs_runtime: Runtime | None, python: Path) -> CompilerChoice:
    """`torchs_runtime` is None for a wheel that does not link torch, which any toolkit of `kind` can build.

    A compiler that the user has named by a variable is never replaced.
    """
    refusals = []
    toolkit: OwnToolkit | None = None
    try:
        found = host_compilers.find_toolkit(kind)
        if torchs_runtime:
            wanted_by = f"the torch of {python} is built for"
            host_compilers.require_runtime(found.program, found.runtime, torchs_runtime, wanted_by)
        toolkit, runtime = found, found.runtime
    except Refused as refusal:
        wanted = torchs_runtime or machine.runtime
        is_replaceable = wanted and wanted.kind == kind and _can_download_for(wanted, machine)
        if not (wanted and is_replaceable) or host_compilers.named_toolkit(kind):
            raise
        runtime = wanted
        refusals.append(str(refusal))

    can_replace_gcc = _can_download_for(runtime, machine) and not host_compilers.is_gcc_named()
    gcc: OwnGcc | None = None
    # A downloaded nvcc comes with its gcc. Together they make the same objects as on any other machine.
    if toolkit or not can_replace_gcc:
        try:
            gcc = _own_gcc(runtime, machine, must_suit_torch=can_replace_gcc and bool(torchs_runtime))
        except Refused as refusal:
            if not can_replace_gcc:
                raise
            refusals.append(str(refusal))
    return CompilerChoice(runtime, machine, toolkit, gcc, tuple(refusals))


def _can_download_for(runtime: Runtime, machine: Machine) -> bool:
    cuda = cuda_release(runtime.version) if runtime.kind == "cuda" else None
    # conda-forge's programs need glibc.
    return bool(cuda and cuda.is_managed and machine.glibc)


def _own_gcc(runtime: Runtime, machine: Machine, must_suit_torch: bool) -> OwnGcc:
    gcc = host_compilers.find_gcc()
    cuda = cuda_release(runtime.version) if runtime.kind == "cuda" else None
    if cuda and gcc.major > cuda.newest_gcc:
        raise Refused(
            f"{gcc.cxx} is gcc {gcc.major}, but nvcc {cuda.version} accepts "
            f"gcc {cuda.newest_gcc} at most.\nSet CC and CXX to an older one, {INSTEAD}."
        )
    if must_suit_torch and gcc.major < (oldest := _oldest_gcc(machine)):
        raise Refused(
            f"{gcc.cxx} is gcc {gcc.major}, but torch {machine.torch} needs gcc {oldest} or newer.\n"
            f"Set CC and CXX to a newer one, {INSTEAD}."
        )
    return gcc


def _closest_release(machine: Machine) -> TorchBuild:
    """The build of PyTorch's own that is most like this torch: first in C++ ABI, then in version."""
    torch = Minor.of(machine.torch) if machine.torch else max(torch for torch, _ in TORCH_BUILDS)
    has_cxx11_abi = machine.cxx11_abi is not False

    def unlikeness(build: TorchBuild) -> tuple[bool, int, bool]:
        return build.cxx11_abi != has_cxx11_abi, build.torch.gap(torch), build.runtime != machine.runtime

    return min(TORCH_BUILDS.values(), key=unlikeness)


def _oldest_gcc(machine: Machine) -> int:
    """The oldest that compiles this torch's headers."""
    if _closest_release(machine).cxx_std >= 20:
        return _FIRST_GCC_WITH_CXX_20
    return 9 if machine.torch and Minor.of(machine.torch) >= _NEEDS_GCC_9 else 0


def _gcc_to_download(machine: Machine, runtime: Runtime) -> int:
    """The gcc of PyTorch's own build, unless the wheel would then need a libstdc++ that the machine lacks.

    PyTorch's builds export the newer symbols of that gcc, and conda's come with a libstdc++ of their own.
    Any other torch may have been compiled by the system's gcc, and then has only the system's libstdc++.
    """
    gcc = min(_closest_release(machine).gcc, assumed_cuda(runtime.version).newest_managed_gcc)
    if machine.has_release_torch or machine.torch_packager == "conda":
        return gcc
    glibc = Minor.of(machine.glibc or "")
    # The gcc of a still older system is too old to have compiled a torch.
    systems_gcc = next((major for first, major in _GCC_OF_GLIBC.items() if glibc >= first), gcc)
    return min(gcc, systems_gcc)
