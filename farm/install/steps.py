"""The steps of `wheelfarm install`, up to the choice of wheels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from farm import local
from farm.combos import Machine, Minor
from farm.doctor import checks
from farm.doctor.facts import with_gpus
from farm.errors import FarmError, Refused
from farm.install import building
from farm.install.advice import Advisor
from farm.install.candidate import Candidate
from farm.install.finder import NothingFits, WheelFinder
from farm.install.index import Index
from farm.install.request import InstallRequest, Variants
from farm.install.resolver import WheelSet, choose
from farm.system.probe import examine


@dataclass(frozen=True)
class Target:
    """The environment that the wheels are for."""

    machine: Machine
    python: Path | None = None
    """None for a machine known only by its facts."""
    has_pip: bool = True
    requires: dict[str, tuple[str, ...]] | None = None
    """What each installed package requires."""
    torch_headers: Path | None = None


def probe_target(python: Path, facts: Machine | None, archs: Sequence[str], timeout: int) -> Target:
    """With `facts`, this Python is to run on that machine's GPUs and driver."""
    interpreter = examine(python, timeout=timeout)
    if failure := interpreter.failures.get("torch"):
        raise FarmError(
            f"The torch of {python} {failure}\nNo extension can work with it. Run: wheelfarm doctor"
        )
    machine = interpreter.machine
    if facts:
        # Wheels for the file's torch and Python would not import in this environment.
        if _binary_interface(facts) != _binary_interface(machine):
            raise Refused(
                f"The facts are not those of {python}.\nThey say: {facts}\nIt has:   {machine}\n"
                "Add --dry-run for the pip command to run there, or --requirements FILE."
            )
        hardware = facts.model_dump(include={"gpus", "driver", "torch_sees_gpus"})
        machine = machine.model_copy(update=hardware)
    requires = {name: distribution.requires for name, distribution in interpreter.distributions.items()}
    has_pip = "pip" in interpreter.modules
    return Target(with_gpus(machine, archs), python, has_pip, requires, interpreter.torch_headers)


def _binary_interface(machine: Machine) -> tuple[object, ...]:
    torch = Minor.of(machine.torch) if machine.torch else None
    return machine.python_minor, torch, machine.runtime, machine.machine


def plan(
    requests: Sequence[InstallRequest],
    finder: WheelFinder,
    target: Target,
    advisor: Advisor,
    build: Callable[[InstallRequest], list[Candidate]] | None,
) -> WheelSet:
    """Choose the wheels. Where none fits, `build` provides one. Without it, the refusal suggests --build."""
    _require_usable_torch(target.machine, advisor)
    # A wheel's requirements are known only once it is built, so the choice starts again after each.
    while True:
        try:
            return choose(requests, finder, target.requires)
        except NothingFits as refusal:
            request = refusal.request
            # The note names the wheel that requires this package, and `str` leaves notes out.
            message = "\n".join([str(refusal), *getattr(refusal, "__notes__", ())])
            if any(wheel.name == request.name for wheel in finder.built):
                raise Refused(message) from None  # To build it again would give the same wheel.
            if not build:
                advice = _build_advice(request, target.machine)
                packs = _pack_advice(request, target, finder.variants, advisor.index)
                raise Refused("\n".join([message, advice, *packs])) from None
            finder.built += build(request)


def _require_usable_torch(machine: Machine, advisor: Advisor) -> None:
    if problem := next(checks.torch_problems(machine), None):
        command = advisor.complete(problem).command
        raise Refused(f"No wheel fits this machine.\n{problem.cause}\n{problem.remedy}\n    {command}")


def _pack_advice(
    request: InstallRequest, target: Target, variants: Variants, index: Index | None
) -> list[str]:
    """What `--build` would cost with the index's kernel packs, or why they would not serve."""
    if not index or not index.offers(request.name):
        return []
    # These are slow to import, and most installs find their wheel.
    from farm.install.pack_builds import fit_to_packs
    from farm.install.pack_sources import IndexPacks

    try:
        build = building.likely_build(request, target.machine, variants)
        fitted = fit_to_packs(build, target.machine, target.torch_headers, IndexPacks(index))
    except FarmError:  # The refusal stands without this advice, and `--build` would name the cause.
        return []
    return [fitted.cost] if fitted.cost else list(fitted.reasons[:1])


def _build_advice(request: InstallRequest, machine: Machine) -> str:
    if reason := building.why_unbuildable(request, machine):
        return f"--build cannot make one either: {reason}"
    if local.needs_own_toolchain(machine):
        return "Add --build to compile one for this environment, with this machine's nvcc."
    return "Add --build to compile one for this environment, with compilers that wheelfarm downloads."
