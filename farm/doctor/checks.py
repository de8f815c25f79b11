"""Problems that a machine's facts show: in torch, the driver, nvcc, and between packages."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from farm.binaries.device_code import Code
from farm.combos import TORCH_BUILDS, Arch, Machine, Minor, join_archs
from farm.combos.fit import Mismatch, mismatches, old_driver
from farm.combos.wheel_info import WheelInfo
from farm.doctor import knowledge
from farm.doctor.problem import Problem
from farm.doctor.torches import serves, suitable_torch
from farm.doctor.versions import parse_requirements, parse_version
from farm.errors import BadInput

_A_GPU_TORCH = "Install a build of torch for this machine's GPU, and then extensions for that torch."


def torch_findings(machine: Machine) -> Iterator[Problem]:
    """What no wheel of an extension could make up for."""
    runtime = machine.runtime
    if not machine.torch:
        yield _about_torch("no-torch", "This Python has no torch, and every extension is built for one.")
    elif not runtime:
        yield _about_torch(
            "cpu-torch", f"torch {machine.torch} is a CPU build, which cannot run GPU kernels."
        )
    elif least := old_driver(machine):
        cause = f"The driver {machine.driver} is too old: torch's {runtime.title} needs {least} or newer."
        if suitable_torch(machine):
            remedy = f"Update the driver to {least} or newer, or install a torch for an older CUDA."
            yield Problem("old-driver", cause, remedy, "{install_torch}", "torch")
        else:
            remedy = f"Update the driver to {least} or newer. With NVIDIA's repository on Debian or Ubuntu:"
            yield Problem("old-driver", cause, remedy, "sudo apt-get install cuda-drivers", "torch")


def torch_code_findings(machine: Machine) -> Iterator[Problem]:
    # A facts file may name a CUDA and no torch, which `torch_findings` reports.
    runtime = machine.runtime if machine.torch else None
    if runtime and (unserved := tuple(gpu for gpu in machine.archs if not _torch_runs_on(machine, gpu))):
        cause = f"torch {machine.torch}, built for {runtime.title}, itself has no code for this machine's"
        yield _about_torch("torch-lacks-gpu", f"{cause} {join_archs(unserved, ' and ')}.")


def _about_torch(kind: str, cause: str) -> Problem:
    return Problem(kind, cause, _A_GPU_TORCH, "{install_torch}", "torch")


def _torch_runs_on(machine: Machine, gpu: Arch) -> bool:
    assert machine.torch and machine.runtime
    if gpu.kind != machine.runtime.kind:
        return False
    if machine.torch_archs:
        with suppress(BadInput):  # a generic target, of which we cannot tell
            return any(Code.parse(each).runs_on(gpu) for each in machine.torch_archs)
    build = TORCH_BUILDS.get((Minor.of(machine.torch), machine.runtime))
    return not (build and machine.has_release_torch) or serves(build, gpu)


def nvcc_findings(machine: Machine) -> Iterator[Problem]:
    runtime = machine.runtime
    if (
        machine.nvcc
        and runtime
        and runtime.kind == "cuda"
        and (nvcc := Minor.of(machine.nvcc)) != runtime.version
    ):
        who = "torch refuses" if nvcc.major != runtime.version.major else "some packages refuse"
        yield Problem(
            "wrong-nvcc",
            f"nvcc is CUDA {nvcc}, but torch is built for {runtime.title}, so {who} to compile with it.",
            f"Point CUDA_HOME at a {runtime.title} toolkit. Prebuilt wheels need no nvcc.",
            f"export CUDA_HOME=/usr/local/cuda-{runtime.version}",
            "torch",
        )


def package_findings(machine: Machine, modules: Collection[str] | None = None) -> Iterator[Problem]:
    """The recipes' own checks. `modules` are those that were found, if anyone could look."""
    for package, rules in knowledge.packages().items():
        for check in rules.check:
            if values := next(filter(None, (case.values(machine, modules) for case in check.when)), None):
                yield Problem.of(check, package, values)


def tag_findings(name: str, machine: Machine, requires: Iterable[str] = ()) -> Iterator[Problem]:
    """Where an installed package's version, or its pin of torch, says that it is for another machine."""
    if name == "torch" or not (version := parse_version(machine.packages.get(name, ""))):
        return
    claims = WheelInfo.of(version, parse_requirements(requires))
    for misfit in mismatches(claims, machine):
        if _matters(misfit, claims, machine):
            yield misfit_finding(f"{name} {version}", knowledge.family(name), misfit, machine)


def _matters(misfit: Mismatch, claims: WheelInfo, machine: Machine) -> bool:
    """Only our own tags promise a CUDA minor and a build of torch."""
    if misfit.axis == "build":
        return claims.is_ours and (not claims.trim or bool(claims.torch_variant))
    if misfit.axis == "runtime" and claims.runtime and machine.runtime and not claims.is_ours:
        return claims.runtime.version.major != machine.runtime.version.major
    return True


def misfit_finding(subject: str, package: str, misfit: Mismatch, machine: Machine) -> Problem:
    kind, cause = f"wrong-{misfit.axis}", f"{subject} {misfit}."
    if misfit.axis == "platform" and not machine.runtime:
        return Problem(kind, cause, _A_GPU_TORCH, "{install_torch}", package)
    if misfit.axis == "build":
        return Problem(kind, cause, "Compile it for this very torch.", "{install}", package)
    return Problem(kind, cause, package=package)
