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
from farm.install.finder import NothingFits, WheelFinder
from farm.install.index import Candidate
from farm.install.request import InstallRequest
from farm.install.resolver import WheelSet, choose
from farm.system.probe import examine


@dataclass(frozen=True)
class Target:
    machine: Machine
    python: Path | None = None
    """Nothing for a machine known only by its facts."""
    has_pip: bool = True
    requires: dict[str, tuple[str, ...]] | None = None


def probe_target(python: Path, facts: Machine | None, archs: Sequence[str], timeout: int) -> Target:
    """With `facts`, this Python is to run on that machine's GPUs and driver."""
    found = examine(python, timeout=timeout)
    if failure := found.failures.get("torch"):
        raise FarmError(
            f"The torch of {python} {failure}\nNo extension can work with it. Run: wheelfarm doctor"
        )
    machine = found.machine
    if facts:
        if _binary_interface(facts) != _binary_interface(machine):
            raise Refused(
                f"The facts are not those of {python}.\nThey say: {facts}\nIt has:   {machine}\n"
                "Add --dry-run for the pip command to run there, or --requirements FILE."
            )
        machine = machine.model_copy(update=facts.model_dump(include={"gpus", "driver", "torch_sees_gpus"}))
    requires = {name: each.requires for name, each in found.distributions.items()}
    return Target(with_gpus(machine, archs), python, "pip" in found.modules, requires)


def _binary_interface(machine: Machine) -> tuple[object, ...]:
    return (
        Minor.of(machine.python),
        machine.torch and Minor.of(machine.torch),
        machine.runtime,
        machine.machine,
    )


def plan(
    wants: Sequence[InstallRequest],
    shelf: WheelFinder,
    target: Target,
    advisor: Advisor,
    build: Callable[[InstallRequest], list[Candidate]] | None,
) -> WheelSet:
    """Choose the wheels. Where none fits, `build` makes one, or else the refusal says how it could."""
    if obstacle := next(checks.torch_findings(target.machine), None):
        command = advisor.complete(obstacle).command
        raise Refused(f"No wheel fits this machine.\n{obstacle.cause}\n{obstacle.remedy}\n    {command}")
    while True:
        try:
            return choose(wants, shelf, target.requires)
        except NothingFits as refusal:
            message = "\n".join([str(refusal), *getattr(refusal, "__notes__", ())])
            if any(offer.name == refusal.want.name for offer in shelf.built):
                raise Refused(message) from None
            if not build:
                raise Refused(f"{message}\n{_offer_to_build(refusal.want, target.machine)}") from None
            shelf.built += build(refusal.want)


def _offer_to_build(want: InstallRequest, machine: Machine) -> str:
    if obstacle := building.build_prospect(want, machine):
        return f"--build cannot make one either: {obstacle}"
    how = "this machine's nvcc" if local.needs_own_toolchain(machine) else "a toolchain that wheelfarm brings"
    return f"Add --build to compile one for this very environment, with {how}."
