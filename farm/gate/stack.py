"""The gate for a set: wheels that have each passed alone must also work side by side."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from farm.catalog.stacks import Stack
from farm.combos import Combination, WheelName
from farm.gate import trial
from farm.gate.inspection import CheckFailed, finding
from farm.gate.unpacked import UnpackedWheel
from farm.store.proof import Proof
from farm.system.folders import work_folder
from farm.toolchain.provision import VerifyEnvironment


def verify_stack(
    stack: Stack, wheels: Sequence[Path], venue: VerifyEnvironment, *, gpu: bool = False
) -> Proof:
    releases = {recipe.name: recipe.release[0] for recipe in stack.recipes}
    with work_folder() as work:
        subjects = [
            UnpackedWheel.unpack(
                wheel, work / f"tree{number}", releases.get(WheelName.parse(wheel.name).name)
            )
            for number, wheel in enumerate(wheels)
        ]
        findings = [finding("members", lambda: _members(stack, subjects))]
        findings.append(finding("requirements", lambda: _requirements(subjects)))
        if all(each.passed for each in findings):
            by_name = {subject.name.name: subject for subject in subjects}
            members = [by_name.pop(name) for name in releases]
            companions, checks = list(by_name.values()), stack.gpu_checks if gpu else []
            tried, _ = trial.run(
                members, companions, venue, work, checks, stack.check_requires, stack.assertion
            )
            findings += tried
        return Proof(findings=tuple(findings))


def _combination(subjects: Sequence[UnpackedWheel]) -> Combination:
    found = [subject.combination for subject in subjects]
    if not found[0] or len({c and (c.runtime, c.torch, c.python) for c in found}) > 1:
        labels = ", ".join(subject.name.label for subject in subjects)
        raise CheckFailed(f"They are not all for one CUDA, torch and Python: {labels}.")
    return found[0]


def _members(stack: Stack, subjects: Sequence[UnpackedWheel]) -> str:
    combination = _combination(subjects)
    wanted = [
        f"{name} {release.version}"
        for recipe in stack.recipes
        for release in recipe.release
        for name in (recipe.name, *(each.pypi for each in release.companions_for(combination)))
    ]
    given = [f"{subject.name.name} {subject.name.version}" for subject in subjects]
    if missing := [each for each in wanted if each not in given]:
        raise CheckFailed(f"The set lacks {', '.join(missing)}.")
    if extra := sorted({each for each in given if given.count(each) != wanted.count(each)}):
        raise CheckFailed(f"The set has a wheel too many: {', '.join(extra)}.")
    return ", ".join(wanted)


def _requirements(subjects: Sequence[UnpackedWheel]) -> str:
    """What they ask of each other."""
    versions = {subject.name.name: subject.name.full_version for subject in subjects}
    needs = [(each, need) for each in subjects for need in each.requirements]
    inside = [(each, need) for each, need in needs if canonicalize_name(need.name) in versions]
    for subject, need in inside:
        if not need.specifier.contains(found := versions[canonicalize_name(need.name)], prereleases=True):
            raise CheckFailed(f"{subject.name.name} requires {need}, and the set has {found}.")
    return f"{len(inside)} on each other, all met"
