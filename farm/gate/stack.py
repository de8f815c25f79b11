"""The gate for a set: wheels that have each passed alone must also work side by side."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from farm.catalog.stacks import Stack
from farm.combos import Combination, WheelName
from farm.gate import trial
from farm.gate.inspection import CheckFailed, run_check
from farm.gate.unpacked import UnpackedWheel
from farm.store.proof import Proof
from farm.system.folders import work_folder
from farm.toolchain.provision import VerifyEnvironment


def verify_stack(
    stack: Stack, wheels: Sequence[Path], environment: VerifyEnvironment, *, gpu: bool = False
) -> Proof:
    """`wheels` are those of one combination, with their companions."""
    releases = {recipe.name: recipe.release[0] for recipe in stack.recipes}
    with work_folder() as work:
        unpacked = []
        for number, file in enumerate(wheels):
            release = releases.get(WheelName.parse(file.name).name)
            unpacked.append(UnpackedWheel.unpack(file, work / f"tree{number}", release))
        results = [
            run_check("members", lambda: _members(stack, unpacked)),
            run_check("requirements", lambda: _requirements(unpacked)),
        ]
        if all(result.passed for result in results):
            by_name = {wheel.name.name: wheel for wheel in unpacked}
            # The modules are imported in the stack's order.
            members = [by_name[name] for name in releases]
            companions = [wheel for name, wheel in by_name.items() if name not in releases]
            checks = stack.gpu_checks if gpu else []
            trial_results, _ = trial.run(
                members, companions, environment, work, checks, stack.check_requires, stack.assertion
            )
            results += trial_results
        return Proof(findings=tuple(results))


def _common_combination(wheels: Sequence[UnpackedWheel]) -> Combination:
    """Their GPUs may differ, since a wheel may be built for several."""
    combinations = [wheel.combination for wheel in wheels if wheel.combination]
    distinct = {
        (combination.runtime, combination.torch, combination.python, combination.platform)
        for combination in combinations
    }
    if len(combinations) != len(wheels) or len(distinct) != 1:
        labels = ", ".join(wheel.name.label for wheel in wheels)
        raise CheckFailed(f"They are not all for one CUDA, torch and Python, on one processor: {labels}.")
    return combinations[0]


def _members(stack: Stack, wheels: Sequence[UnpackedWheel]) -> str:
    """The set must hold each of the stack's releases and their companions once, and nothing else."""
    combination = _common_combination(wheels)
    wanted = []
    for recipe in stack.recipes:
        (release,) = recipe.release
        names = [recipe.name, *(companion.pypi for companion in release.companions_for(combination))]
        wanted += [f"{name} {release.version}" for name in names]
    given = [f"{wheel.name.name} {wheel.name.version}" for wheel in wheels]
    if missing := [member for member in wanted if member not in given]:
        raise CheckFailed(f"The set lacks {', '.join(missing)}.")
    if extra := sorted({member for member in given if given.count(member) != wanted.count(member)}):
        raise CheckFailed(f"The set has a wheel too many: {', '.join(extra)}.")
    return ", ".join(wanted)


def _requirements(wheels: Sequence[UnpackedWheel]) -> str:
    """What the wheels require of each other must be met within the set."""
    versions = {wheel.name.name: wheel.name.full_version for wheel in wheels}
    met = 0
    for wheel in wheels:
        for requirement in wheel.requirements:
            version = versions.get(canonicalize_name(requirement.name))
            if version is None:
                continue  # It comes from outside the stack.
            if not requirement.specifier.contains(version, prereleases=True):
                raise CheckFailed(f"{wheel.name.name} requires {requirement}, and the set has {version}.")
            met += 1
    return f"{met} on each other, all met"
